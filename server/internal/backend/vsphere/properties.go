package vsphere

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// moref is vCenter's id of an object.
type moref = types.ManagedObjectReference

// compareAge puts the older of two objects of a kind first: vCenter numbers them as it makes them.
func compareAge(a, b moref) int {
	return cmp.Or(cmp.Compare(len(a.Value), len(b.Value)), cmp.Compare(a.Value, b.Value))
}

// properties is what was read of one object.
type properties struct {
	ref    moref
	values map[string]any
	// err says why some property could not be read.
	err error
}

// as returns a property's value, or the zero value if it is unset.
func as[T any](value any) T {
	typed, _ := value.(T)
	return typed
}

// text returns the value of a string, an enum or an extraConfig entry.
func text(value any) string {
	if option, ok := value.(types.OptionValue); ok {
		value = option.Value
	}
	if v := reflect.ValueOf(value); v.Kind() == reflect.String {
		return v.String()
	}
	return ""
}

func extraConfigPath(key string) string { return `config.extraConfig["` + key + `"]` }

// retrieve reads properties in one request. Objects that no longer exist are left out.
func retrieve(ctx context.Context, vim soap.RoundTripper, collector moref, spec types.PropertyFilterSpec) ([]properties, error) {
	spec.ReportMissingObjectsInResults = new(true)
	contents, err := mo.RetrievePropertiesEx(ctx, vim, types.RetrievePropertiesEx{
		This: collector, SpecSet: []types.PropertyFilterSpec{spec},
	})
	if err != nil {
		return nil, err
	}
	objects := make([]properties, 0, len(contents))
	for _, content := range contents {
		object := properties{ref: content.Obj, values: make(map[string]any, len(content.PropSet))}
		for _, property := range content.PropSet {
			object.values[property.Name] = property.Val
		}
		if len(content.MissingSet) > 0 {
			object.err = newVimError(content.MissingSet[0].Fault)
		}
		if !isGone(object.err) {
			objects = append(objects, object)
		}
	}
	return objects, nil
}

func (d *datacenter) read(ctx context.Context, objects []types.ObjectSpec, wanted ...types.PropertySpec) ([]properties, error) {
	if len(objects) == 0 {
		return nil, nil
	}
	return retrieve(ctx, d, d.content.PropertyCollector, types.PropertyFilterSpec{ObjectSet: objects, PropSet: wanted})
}

func objectSpecs(refs ...moref) []types.ObjectSpec {
	specs := make([]types.ObjectSpec, len(refs))
	for i, ref := range refs {
		specs[i].Obj = ref
	}
	return specs
}

// through selects the objects that a property of ref lists, without ref itself.
func through(ref moref, path string) types.ObjectSpec {
	return types.ObjectSpec{
		Obj:       ref,
		Skip:      new(true),
		SelectSet: []types.BaseSelectionSpec{&types.TraversalSpec{Type: ref.Type, Path: path, Skip: new(false)}},
	}
}

// createView creates a container view of every object of the given kinds under root. It also returns a function that
// destroys the view.
func createView(ctx context.Context, vim soap.RoundTripper, content types.ServiceContent, root moref, kinds []string) (moref, func(), error) {
	view, err := methods.CreateContainerView(ctx, vim, &types.CreateContainerView{
		This: *content.ViewManager, Container: root, Type: kinds, Recursive: true,
	})
	if err != nil {
		return moref{}, nil, err
	}
	return view.Returnval, func() {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		_, _ = methods.DestroyView(ctx, vim, &types.DestroyView{This: view.Returnval}) // It also ends with the session.
	}, nil
}

func retrieveUnder(ctx context.Context, vim soap.RoundTripper, content types.ServiceContent, root moref,
	kinds []string, wanted []types.PropertySpec,
) ([]properties, error) {
	view, destroy, err := createView(ctx, vim, content, root, kinds)
	if err != nil {
		return nil, err
	}
	defer destroy()
	// A view is destroyed with its session, so a read that is retried in a new session would find nothing. Read the
	// view itself too, to tell that case from an empty result.
	selection := through(view, "view")
	selection.Skip = new(false)
	objects, err := retrieve(ctx, vim, content.PropertyCollector, types.PropertyFilterSpec{
		ObjectSet: []types.ObjectSpec{selection}, PropSet: append([]types.PropertySpec{{Type: view.Type, PathSet: []string{"recursive"}}}, wanted...),
	})
	i := slices.IndexFunc(objects, func(read properties) bool { return read.ref == view && read.err == nil })
	switch {
	case err != nil && !isGone(err):
		return nil, err
	case i < 0:
		return nil, fault.New(fault.SiteUnreachable, "vCenter ended the session while its inventory was being read")
	}
	return slices.Delete(objects, i, i+1), nil
}
