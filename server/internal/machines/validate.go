package machines

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"buf.build/go/protovalidate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

const (
	maxFindings = 1000
	standInName = "lathe-validation"
)

// siteTopics maps the errors of a reachable site to validation checks, in the order in which a connection meets them.
var siteTopics = []struct {
	reason fault.Reason
	backend.Topic
}{
	{fault.SiteUntrusted, backend.Topic{Name: "trust", Advice: "If that is the right certificate, give the site its CA or thumbprint."}},
	{fault.SiteLoginRefused, backend.LoginTopic},
	{fault.SiteMisconfigured, backend.Topic{Name: "site", Advice: "Correct the site's settings, or add what they name to the platform."}},
	{fault.BackendForbidden, backend.Topic{Name: "access", Advice: "Give the site's user the right, or correct the name of what it was denied."}},
}

var isolationTopic = backend.Topic{Name: "isolation", Advice: "Set `isolation: Strict` on the site, and list what tenants may name under `allow`."}

// siteService is the SiteService.
type siteService struct {
	site.Service
	machines *Service
}

func (s siteService) Validate(ctx context.Context, req *lathev1.ValidateRequest) (*lathev1.ValidateResponse, error) {
	lease, err := s.machines.acquire(ctx, req)
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	c := &call{Lease: lease, service: s.machines, ref: &lathev1.Ref{Tenant: req.GetRef().GetTenant()}}
	response := &lathev1.ValidateResponse{}
	v, err := c.newValidation(req, response)
	if err != nil {
		return nil, err
	}
	err = c.Run(ctx, site.Checks, func(ctx context.Context) error {
		if err := c.locate(ctx); err != nil {
			return err
		}
		if err := c.Backend.Validate(ctx, v); err != nil {
			return err
		}
		if err := c.validateQuota(ctx, v); err != nil {
			return err
		}
		if req.GetExistingCluster() {
			return nil
		}
		return c.probeEndpoint(ctx, v)
	})
	if err := checkSite(v, err); err != nil {
		return nil, err
	}
	slices.SortStableFunc(v.Findings, func(a, b *lathev1.Finding) int { return cmp.Compare(a.GetSeverity(), b.GetSeverity()) })
	response.Checks = v.Checks
	response.Findings = v.Findings[:min(len(v.Findings), maxFindings)]
	response.Valid = len(v.Findings) == 0 || v.Findings[0].GetSeverity() != lathev1.Severity_SEVERITY_ERROR
	return response, nil
}

// checkSite puts the site checks first in v.Checks, up to the one that err fails, and turns err into a finding of that
// check. If err belongs to no site check, it returns err.
func checkSite(v *backend.Validation, err error) error {
	later := v.Checks
	v.Checks = []string{"reachability"}
	for _, step := range siteTopics {
		v.Ran(step.Topic)
		if fault.Is(err, step.reason) {
			v.Fail(step.Topic, "site", "%v", err)
			// The error interrupted the later checks. Keep only those with findings, so that the rest do not look
			// passed.
			later = slices.DeleteFunc(later, func(name string) bool {
				return !slices.ContainsFunc(v.Findings, func(finding *lathev1.Finding) bool { return finding.GetCheck() == name })
			})
			err = nil
			break
		}
	}
	for _, name := range later {
		v.Ran(backend.Topic{Name: name})
	}
	return err
}

// newValidation runs the checks that need no platform. It leaves out of the result any spec that the backend must not
// be given: one without this backend's block, or one that names something the tenant may not use.
func (c *call) newValidation(req *lathev1.ValidateRequest, response *lathev1.ValidateResponse) (*backend.Validation, error) {
	ref := req.GetRef()
	v := &backend.Validation{
		Key:    backend.Key{Scope: c.Scope, Name: cmp.Or(ref.GetName(), standInName)},
		Owner:  backend.Owner{ID: ref.GetOwner(), Tenant: ref.GetTenant()},
		Bounds: c.Bounds.For(ref.GetTenant()),
	}
	if protovalidate.Validate(&lathev1.Ref{Name: v.Name}) != nil {
		return nil, fault.Invalid(fault.InvalidRequest, "ref.name", "must be a DNS label")
	}
	// Only an administrator who checks the site itself is told, since a tenant cannot change the config.
	checksSiteOnly := ref.GetTenant() == "" && req.GetCluster() == nil && len(req.GetMachines()) == 0
	if checksSiteOnly && c.Bounds.SharedWithoutStrict() {
		v.Warn(isolationTopic, "site", "several tenants share the site without `isolation: Strict`, so their specs can reach more than `allow` lists")
	}
	cluster := &lathev1.ClusterInfo{Name: ref.GetName()}
	if spec := req.GetCluster(); spec != nil {
		bad := c.checkClusterSpec(spec)
		v.Refuse(nil, nil, bad)
		if len(bad) == 0 {
			applyRules(v, spec, "cluster")
			v.Cluster = spec
			cluster.Name = v.Name
			cluster.Spec = spec
		}
	}
	for i, wanted := range req.GetMachines() {
		spec := cmp.Or(wanted.GetSpec(), &lathev1.MachineSpec{})
		group := &backend.Group{Index: i, Count: int(*cmp.Or(wanted.Count, new(int32(1)))), Capacity: &lathev1.Capacity{}}
		response.Capacities = append(response.Capacities, group.Capacity)
		applyRules(v, spec, group.Path("spec"))
		v.Ran(backend.SpecTopic)
		v.Refuse(nil, group, checkSpec(spec, c.Driver))
		// A spec that names a forbidden object is skipped, so that the object is not looked up on the tenant's behalf.
		forbidden := c.Bounds.Check(v.Owner.Tenant, spec, "spec.")
		v.Refuse(nil, group, forbidden)
		if kind, _ := backend.Block(spec); kind != c.Driver.Name || len(forbidden) > 0 {
			continue
		}
		group.CreateRequest = backend.CreateRequest{
			Scope: c.Scope, Spec: spec, Bounds: v.Bounds, Cluster: cluster, Data: &backend.Data{Format: backend.CloudConfig},
			Marks: backend.Marks{Name: standInName, Owner: v.Owner.ID, Tenant: v.Owner.Tenant, Role: roleOf(spec)},
		}
		v.Groups = append(v.Groups, group)
	}
	checkAddresses(v)
	return v, nil
}

// applyRules makes a finding of each field that breaks the proto's rules, and clears it, so that the other fields can
// still be checked.
func applyRules(v *backend.Validation, spec proto.Message, path string) {
	v.Ran(backend.RulesTopic)
	invalid, _ := errors.AsType[*protovalidate.ValidationError](protovalidate.Validate(spec))
	if invalid == nil {
		return
	}
	for _, violation := range invalid.Violations {
		field := path + "." + protovalidate.FieldPathString(violation.Proto.GetField())
		problem := violation.Proto.GetMessage()
		if holder, ok := strings.CutSuffix(field, ".backend"); ok {
			field, problem = holder, "needs the block of the site's backend"
		}
		if len(v.Findings) < maxFindings {
			v.Fail(backend.RulesTopic, field, "%s", problem)
		}
		clearField(spec.ProtoReflect(), violation)
	}
}

func clearField(message protoreflect.Message, violation *protovalidate.Violation) {
	steps := violation.Proto.GetField().GetElements()
	for i, step := range steps {
		field := message.Descriptor().Fields().ByNumber(protoreflect.FieldNumber(step.GetFieldNumber()))
		switch {
		case field == nil || !message.Has(field):
			return
		case i == len(steps)-1 || field.IsMap():
			message.Clear(field)
			return
		case field.IsList():
			message = message.Get(field).List().Get(int(step.GetIndex())).Message()
		default:
			message = message.Get(field).Message()
		}
	}
}
