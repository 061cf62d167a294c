package vsphere

import (
	"context"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/pbm"
	pbmmethods "github.com/vmware/govmomi/pbm/methods"
	pbmtypes "github.com/vmware/govmomi/pbm/types"
)

// storagePolicy is a policy and its compatible datastores. id is empty if no policy has the requested name.
type storagePolicy struct {
	id         string
	datastores []moref
}

// readPolicy finds a storage policy, and which of the datastores fit it.
func (d *datacenter) readPolicy(ctx context.Context, name string, datastores []*entity) (storagePolicy, error) {
	content, err := pbmmethods.PbmRetrieveServiceContent(ctx, policyAPI{d}, &pbmtypes.PbmRetrieveServiceContent{This: pbm.ServiceInstance})
	if err != nil {
		return storagePolicy{}, fmt.Errorf("reaching the storage policy service: %w", err)
	}
	client := &pbm.Client{ServiceContent: content.Returnval, RoundTripper: policyAPI{d}}
	id, err := policyID(ctx, client, name)
	if err != nil || id.UniqueId == "" {
		return storagePolicy{}, err
	}
	hubs := make([]pbmtypes.PbmPlacementHub, len(datastores))
	for i, datastore := range datastores {
		hubs[i] = pbmtypes.PbmPlacementHub{HubType: datastore.ref.Type, HubId: datastore.ref.Value}
	}
	result, err := client.CheckRequirements(ctx, hubs, nil,
		[]pbmtypes.BasePbmPlacementRequirement{&pbmtypes.PbmPlacementCapabilityProfileRequirement{ProfileId: id}})
	if err != nil {
		return storagePolicy{}, fmt.Errorf("checking datastores against the storage policy: %w", err)
	}
	policy := storagePolicy{id: id.UniqueId}
	fitting := result.CompatibleDatastores()
	for _, datastore := range datastores {
		if slices.ContainsFunc(fitting, func(hub pbmtypes.PbmPlacementHub) bool { return hub.HubId == datastore.ref.Value }) {
			policy.datastores = append(policy.datastores, datastore.ref)
		}
	}
	return policy, nil
}

func policyID(ctx context.Context, client *pbm.Client, name string) (pbmtypes.PbmProfileId, error) {
	storage := pbmtypes.PbmProfileResourceType{ResourceType: string(pbmtypes.PbmProfileResourceTypeEnumSTORAGE)}
	ids, err := client.QueryProfile(ctx, storage, string(pbmtypes.PbmProfileCategoryEnumREQUIREMENT))
	var profiles []pbmtypes.BasePbmProfile
	if err == nil && len(ids) > 0 {
		profiles, err = client.RetrieveContent(ctx, ids)
	}
	if err != nil {
		return pbmtypes.PbmProfileId{}, fmt.Errorf("reading storage policies: %w", err)
	}
	for _, profile := range profiles {
		if profile.GetPbmProfile().Name == name {
			return profile.GetPbmProfile().ProfileId, nil
		}
	}
	return pbmtypes.PbmProfileId{}, nil
}
