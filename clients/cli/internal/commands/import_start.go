package commands

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

// What the commands say before a source VM is powered off.
const (
	coldPowerOffNotice = "Forklift will power each source VM off before it copies it, and it stays off even if the import fails."
	warmPowerOffNotice = "The source VMs run until `lathe import cutover`, which powers them off."
)

// importFlags are the flags of `lathe import start`.
type importFlags struct {
	source, storageClass, powerState              string
	names, ids, networks, datastores, targetNames []string
	warm, powerOffSource, preserveStaticIPs       bool
}

func (a *app) importStartCommand() *cobra.Command {
	var (
		in      importFlags
		w       waitFlags
		command *cobra.Command
	)
	command = a.objectCommand(
		"start [NAMESPACE/]NAME",
		"Start an import, which powers the source VMs off",
		func(ctx context.Context, m *managementCluster, name string) error {
			spec, err := in.spec()
			if err != nil {
				return err
			}
			if command.Flags().Changed("preserve-static-ips") {
				spec.PreserveStaticIPs = &in.preserveStaticIPs
			}
			return a.startImport(ctx, m, name, in, spec, w)
		},
	)
	command.Example = "  lathe import start web --source old --vm web-1 --storage-class fast --power-off-source --wait"
	flags := command.Flags()
	flags.StringVar(&in.source, "source", "", "the LatheImportSource's `name`")
	flags.StringArrayVar(&in.names, "vm", nil, "a VM's `name`, or the end of its path; may be repeated")
	flags.StringArrayVar(&in.ids, "id", nil, "a VM's `id`; may be repeated")
	flags.StringVar(&in.storageClass, "storage-class", "", "the `class` of every disk that --datastore does not cover")
	flags.StringArrayVar(&in.datastores, "datastore", nil, "`DATASTORE=CLASS`, for the disks on one datastore; may be repeated")
	flags.StringArrayVar(&in.networks, "network", nil,
		"`SOURCE=TO`, where TO is Pod, Ignored or a NetworkAttachmentDefinition; may be repeated")
	flags.StringArrayVar(&in.targetNames, "target-name", nil,
		"`VM=NAME`, to name the VirtualMachine of a VM given by --vm or --id; may be repeated")
	flags.StringVar(&in.powerState, "target-power-state", "",
		"the `state` of the VirtualMachines: PoweredOn, PoweredOff or Auto (default: Auto, which follows the source VM)")
	flags.BoolVar(&in.preserveStaticIPs, "preserve-static-ips", false,
		"carry the guests' static addresses over (default: only if a NIC goes to a NetworkAttachmentDefinition)")
	flags.BoolVar(&in.warm, "warm", false, "copy while the VMs run, until the cutover")
	flags.BoolVar(&in.powerOffSource, "power-off-source", false, "allow the source VMs to be powered off; they stay off even if the import fails")
	w.addFlags(command, false, "the import has ended")
	command.MarkFlagsOneRequired("vm", "id")
	// These fail only for a flag that does not exist.
	_ = command.MarkFlagRequired("source")
	_ = command.MarkFlagRequired("storage-class")
	return command
}

// startImport creates a LatheImport, and removes it again if it is refused.
func (a *app) startImport(ctx context.Context, m *managementCluster, name string, in importFlags, spec infrav1.LatheImportSpec, w waitFlags) error {
	key := m.key(name)
	if err := in.checkSource(ctx, m, key.Namespace); err != nil {
		return err
	}
	notice := coldPowerOffNotice
	if in.warm {
		notice = warmPowerOffNotice
	}
	_, _ = fmt.Fprintln(a.stderr, notice)
	created := &infrav1.LatheImport{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: spec}
	err := m.Create(ctx, created)
	if apierrors.IsInvalid(err) {
		return in.refusalOf(err)
	}
	if err != nil {
		return err
	}
	err = awaitVerdict(ctx, m, name, w)
	if err == nil {
		err = a.showImport(ctx, m, name, w)
	}
	if errors.Is(err, errCannotStart) {
		return in.withdraw(ctx, m, created)
	}
	return err
}

func (in importFlags) spec() (infrav1.LatheImportSpec, error) {
	spec := infrav1.LatheImportSpec{Source: in.source, StorageClass: in.storageClass, PowerOffSource: in.powerOffSource}
	var err error
	spec.VMs, err = in.vms()
	if err != nil {
		return spec, err
	}
	for _, pair := range in.networks {
		source, to, ok := cutPair(pair)
		if !ok {
			return spec, invalid("--network: %q must be SOURCE=Pod, SOURCE=Ignored or SOURCE=ATTACHMENT", pair)
		}
		mapping := infrav1.NetworkMapping{Source: source, Type: to}
		if to != "Pod" && to != "Ignored" {
			mapping = infrav1.NetworkMapping{Source: source, Type: "Multus", Name: to}
		}
		spec.Networks = append(spec.Networks, mapping)
	}
	for _, pair := range in.datastores {
		source, class, ok := cutPair(pair)
		if !ok {
			return spec, invalid("--datastore: %q must be DATASTORE=CLASS", pair)
		}
		spec.Datastores = append(spec.Datastores, infrav1.DatastoreMapping{Source: source, StorageClass: class})
	}
	if in.warm {
		spec.Mode = infrav1.ImportWarm
	} else if !spec.PowerOffSource {
		return spec, invalid("a cold import powers the source VMs off: give --power-off-source to allow that")
	}
	return spec, nil
}

func (in importFlags) vms() (vms []infrav1.VMChoice, _ error) {
	power := infrav1.TargetPowerState(in.powerState)
	if !slices.Contains([]infrav1.TargetPowerState{"", infrav1.TargetPowerAuto, infrav1.TargetPoweredOn, infrav1.TargetPoweredOff}, power) {
		return nil, invalid("--target-power-state: %q must be PoweredOn, PoweredOff or Auto", in.powerState)
	}
	for _, name := range in.names {
		vms = append(vms, infrav1.VMChoice{Name: name, TargetPowerState: power})
	}
	for _, id := range in.ids {
		vms = append(vms, infrav1.VMChoice{ID: id, TargetPowerState: power})
	}
	for _, pair := range in.targetNames {
		source, name, ok := cutPair(pair)
		at := slices.IndexFunc(vms, func(vm infrav1.VMChoice) bool { return vm.Name == source || vm.ID == source })
		if !ok || at < 0 {
			return nil, invalid("--target-name: %q must be VM=NAME, with the VM as --vm or --id gives it", pair)
		}
		if vms[at].TargetName != "" {
			return nil, invalid("--target-name: %q is named twice", source)
		}
		vms[at].TargetName = name
	}
	return vms, nil
}

// cutPair splits text at its last equals sign, since a name in vCenter may have one. Neither part may be empty.
func cutPair(text string) (key, value string, ok bool) {
	at := strings.LastIndex(text, "=")
	if at < 1 || at == len(text)-1 {
		return "", "", false
	}
	return text[:at], text[at+1:], true
}
