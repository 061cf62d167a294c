package manifest

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func FuzzReadAndDecode(f *testing.F) {
	const head = "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1\nkind: LatheMachine\nmetadata: {name: a}\n"
	f.Add(head + "spec: {vsphere: {template: t, interfaces: [{network: a}]}}\n---\n# nothing\n")
	f.Add(head + "spec: {site: [a], kubevirt: {virtualMachineTemplate: {a: [{b: c}]}}}\n")
	f.Fuzz(func(t *testing.T, text string) {
		objects, err := Read([]byte(text))
		if err != nil {
			require.Empty(t, objects)
		}
		for _, object := range objects {
			var machine infrav1.LatheMachine
			if Decode(object, &machine) == nil {
				require.NotEmpty(t, machine.Name)
				_, err := json.Marshal(machine)
				require.NoError(t, err)
			}
		}
	})
}
