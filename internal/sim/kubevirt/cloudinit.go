package kubevirt

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	virt "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

// guestData returns the instance's cloud-init volume, with the metadata that KubeVirt writes (pkg/cloud-init).
func (p *scope) guestData(ctx context.Context) (guest.Data, error) {
	hostname := cmp.Or(p.instance.Spec.Hostname, p.instance.Name)
	uuid := string(p.vm.UID)
	if firmware := p.instance.Spec.Domain.Firmware; firmware != nil {
		uuid = cmp.Or(string(firmware.UUID), uuid)
	}
	source := virt.CloudInitNoCloudSource{}
	volume := guest.NoCloud
	metadata := map[string]string{"instance-id": uuid, "local-hostname": hostname}
	for _, one := range p.instance.Spec.Volumes {
		if one.CloudInitNoCloud != nil {
			source = *one.CloudInitNoCloud
		}
		if one.CloudInitConfigDrive != nil {
			source = virt.CloudInitNoCloudSource(*one.CloudInitConfigDrive)
			volume = guest.ConfigDrive
			metadata = map[string]string{"instance_id": p.instance.Name + "." + p.instance.Namespace, "uuid": uuid, "hostname": hostname}
		}
	}
	userData, err := p.readData(ctx, source.UserData, source.UserDataBase64, source.UserDataSecretRef, "userdata", "userData")
	if err != nil {
		return guest.Data{}, err
	}
	networkData, err := p.readData(ctx, source.NetworkData, source.NetworkDataBase64, source.NetworkDataSecretRef, "networkdata", "networkData")
	if err != nil {
		return guest.Data{}, err
	}
	encoded, err := json.Marshal(metadata)
	return volume(encoded, userData, networkData), err
}

// readData returns data that a volume has in any of its three forms. keys are the names that it may have in a Secret.
func (p *scope) readData(ctx context.Context, text, encoded string, reference *corev1.LocalObjectReference, keys ...string) ([]byte, error) {
	if reference == nil {
		if text != "" {
			return []byte(text), nil
		}
		return base64.StdEncoding.DecodeString(encoded)
	}
	secret := &corev1.Secret{}
	if err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.instance.Namespace, Name: reference.Name}, secret); err != nil {
		return nil, err
	}
	for _, key := range keys {
		if data, found := secret.Data[key]; found {
			return data, nil
		}
	}
	return nil, nil
}
