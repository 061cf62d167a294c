package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/internal/sim/vcenter"
)

type vsphereVM struct {
	sim   *vcenter.VCenter
	moref string
}

func (v vsphereVM) id() string { return v.moref }

func (v vsphereVM) selector() string { return vcenter.ByID(v.moref) }

func (v vsphereVM) describe(context.Context) (d description, err error) {
	found := v.sim.VMs(v.selector())
	if len(found) == 0 {
		return d, nil
	}
	d.Running = found[0].On
	d.Boot = fmt.Sprint(found[0].PowerChanges)
	d.Data = string(found[0].GuestInfo("guestinfo.userdata"))
	err = d.addPart("VM", found[0])
	return d, err
}

func (v vsphereVM) marks(context.Context) (map[string]string, error) {
	found := v.sim.VMs(v.selector())
	if len(found) == 0 {
		return nil, fmt.Errorf("there is no VM %s", v.moref)
	}
	keys := found[0].ExtraConfig()
	maps.DeleteFunc(keys, func(key, _ string) bool { return !strings.HasPrefix(key, "lathe.") })
	return keys, nil
}

func (v vsphereVM) setMarks(ctx context.Context, marks map[string]string) error {
	keys, err := v.marks(ctx)
	if err != nil {
		return err
	}
	maps.Copy(keys, marks)
	var spec types.VirtualMachineConfigSpec
	for key := range keys {
		// An empty value removes its key.
		spec.ExtraConfig = append(spec.ExtraConfig, &types.OptionValue{Key: key, Value: marks[key]})
	}
	return v.sim.Reconfigure(v.selector(), spec)
}

// copy puts the copy in a folder of its own, so that it can have the original's name.
func (v vsphereVM) copy(_ context.Context, name string, asRestore bool) (vm, error) {
	if err := v.sim.Copy(v.selector(), name, asRestore, "copies"); err != nil {
		return nil, err
	}
	oldestFirst := v.sim.VMs(name)
	copied := vsphereVM{sim: v.sim, moref: oldestFirst[len(oldestFirst)-1].ID}
	return copied, v.sim.PowerOn(copied.selector())
}

func (v vsphereVM) remove(context.Context) error { return v.sim.Destroy(v.selector()) }

func (v vsphereVM) renameAndMove(name string) error {
	return errors.Join(v.sim.Rename(v.selector(), name), v.sim.Move(v.selector(), "moved"))
}

func (v vsphereVM) markAsTemplate(context.Context) error {
	return errors.Join(v.sim.PowerOff(v.selector()), v.sim.MarkAsTemplate(v.selector()))
}

func (v vsphereVM) markAsVM(context.Context) error { return v.sim.MarkAsVM(v.selector()) }

// vsphereCluster is a cluster's DRS rules, which are all that vCenter holds of it.
type vsphereCluster struct {
	sim  *vcenter.VCenter
	name string
}

func (c vsphereCluster) id() string { return "the DRS rules of " + c.name }

func (c vsphereCluster) describe(context.Context) (description, error) {
	d := description{Running: true}
	for _, rule := range c.sim.Rules() {
		// The simulator describes a rule by the names of its VMs, which start with the cluster's.
		if !strings.Contains(rule, c.name+"-") {
			continue
		}
		if err := d.addPart(rule, rule); err != nil {
			return d, err
		}
	}
	return d, nil
}
