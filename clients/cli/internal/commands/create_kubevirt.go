package commands

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"google.golang.org/protobuf/types/known/structpb"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// KubeVirt has no templates that would give a size, so these are the defaults.
const (
	defaultCPUs             = 2
	defaultMemory mebibytes = 4 * mibPerGiB
	defaultDisk   mebibytes = 20 * mibPerGiB
)

// networkByName matches the card by name. cloud-init's default matches its MAC address, which changes with each start.
const networkByName = "{version: 2, ethernets: {enp1s0: {dhcp4: true}, eth0: {dhcp4: true}}}"

// containerImage matches a reference with a scheme, or whose first part is a registry's host. No namespace looks like that.
var containerImage = regexp.MustCompile(`^(docker://|[^/]*\.[^/]*/|[^/]+:[0-9]+/)`)

// jsonObject is a part of a VirtualMachine. This program does not link KubeVirt's types.
type jsonObject = map[string]any

// kubevirt makes a VM whose root disk is a data volume, which lasts when the machine stops, unless --container-disk is set.
func (b *specBuilder) kubevirt(ctx context.Context) (*lathev1.MachineSpec, error) {
	spec := jsonObject{}
	root := jsonObject{"name": "root"}
	if b.containerDisk {
		root["containerDisk"] = jsonObject{"image": strings.TrimPrefix(b.image, "docker://")}
	} else {
		volume, err := b.kubevirtRootVolume(ctx)
		if err != nil {
			return nil, err
		}
		spec["dataVolumeTemplates"] = []any{jsonObject{"metadata": jsonObject{"name": "root"}, "spec": volume}}
		root["dataVolume"] = jsonObject{"name": "root"}
	}
	network, err := b.kubevirtNetwork(ctx)
	if err != nil {
		return nil, err
	}
	domain := jsonObject{"devices": jsonObject{
		"disks":      []any{jsonObject{"name": "root", "disk": jsonObject{"bus": "virtio"}}},
		"interfaces": []any{jsonObject{"name": "default", "bridge": jsonObject{}}},
	}}
	spec["template"] = jsonObject{"spec": jsonObject{"domain": domain, "networks": []any{network}, "volumes": []any{root}}}
	if b.size == "" {
		domain["cpu"] = jsonObject{"cores": cmp.Or(b.cpus, defaultCPUs)}
		domain["memory"] = jsonObject{"guest": formatMiB(int64(cmp.Or(b.memory, defaultMemory)))}
	} else {
		spec["instancetype"], err = b.kubevirtInstancetype(ctx)
		if err != nil {
			return nil, err
		}
	}
	template, err := structpb.NewStruct(jsonObject{"spec": spec})
	if err != nil {
		return nil, invalid("--image, --size and --network must be UTF-8: %v", err)
	}
	machine := &lathev1.KubeVirtMachine{VirtualMachineTemplate: template, DataSource: "NoCloud", NetworkData: networkByName}
	return &lathev1.MachineSpec{Backend: &lathev1.MachineSpec_Kubevirt{Kubevirt: machine}}, nil
}

// kubevirtRootVolume returns the spec of a data volume that imports a container image, or clones a data source or a claim.
func (b *specBuilder) kubevirtRootVolume(ctx context.Context) (jsonObject, error) {
	if containerImage.MatchString(b.image) {
		return b.importedVolume(b.image), nil
	}
	images, err := b.choices(ctx, imageKind)
	if err != nil {
		return nil, err
	}
	image, err := images.find(b.image)
	if err != nil {
		return nil, invalid("%v\nor give a container image with its registry, such as quay.io/containerdisks/ubuntu:24.04", err)
	}
	if containerImage.MatchString(image.GetName()) {
		return b.importedVolume(image.GetName()), nil
	}
	// A clone cannot be smaller than its source, and the VM would be accepted all the same.
	if b.disk != 0 && int64(b.disk) < image.GetDiskGib()*mibPerGiB {
		return nil, invalid("--disk: %s is less than the image's %dGi, and a disk cannot shrink", &b.disk, image.GetDiskGib())
	}
	// KubeVirt takes an empty namespace for the VM's own, and a clone without a size gets its source's.
	namespace, name, inOther := strings.Cut(image.GetName(), "/")
	if !inOther {
		namespace, name = "", image.GetName()
	}
	volume := jsonObject{"storage": storageOf(b.disk)}
	switch image.GetType() {
	case "PersistentVolumeClaim":
		volume["source"] = jsonObject{"pvc": jsonObject{"namespace": namespace, "name": name}}
	case "DataSource":
		source := jsonObject{"kind": "DataSource", "name": name}
		if inOther {
			source["namespace"] = namespace
		}
		volume["sourceRef"] = source
	default:
		return nil, images.refuse("cannot tell whether %q is a DataSource or a PersistentVolumeClaim, so it needs --file", b.image)
	}
	return volume, nil
}

func (b *specBuilder) importedVolume(image string) jsonObject {
	return jsonObject{
		"source":  jsonObject{"registry": jsonObject{"url": "docker://" + strings.TrimPrefix(image, "docker://")}},
		"storage": storageOf(cmp.Or(b.disk, defaultDisk)),
	}
}

func storageOf(size mebibytes) jsonObject {
	if size == 0 {
		return jsonObject{}
	}
	return jsonObject{"resources": jsonObject{"requests": jsonObject{"storage": size.String()}}}
}

func (b *specBuilder) kubevirtNetwork(ctx context.Context) (jsonObject, error) {
	if b.network == "" {
		return jsonObject{"name": "default", "pod": jsonObject{}}, nil
	}
	network, err := b.resolve(ctx, networkKind, b.network)
	if err != nil {
		return nil, err
	}
	return jsonObject{"name": "default", "multus": jsonObject{"networkName": network.GetName()}}, nil
}

func (b *specBuilder) kubevirtInstancetype(ctx context.Context) (jsonObject, error) {
	size, err := b.resolve(ctx, sizeKind, b.size)
	if err != nil {
		return nil, err
	}
	if b.cpus != 0 || b.memory != 0 {
		return nil, fixedSizeError(size)
	}
	return jsonObject{"kind": cmp.Or(size.GetType(), "VirtualMachineClusterInstancetype"), "name": size.GetName()}, nil
}
