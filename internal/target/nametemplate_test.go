package target

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

func TestNameTemplates(t *testing.T) {
	const name = "prod-workers-6d9fb-x7k2p"
	long := strings.Repeat("a", 60)
	for text, want := range map[string]string{
		"":                       name,
		"vm-{{ .machine.name }}": "vm-" + name,
		`{{ .machine.name | trunc 5 | trimSuffix "-" }}{{ trunc -5 .machine.name }}`:                           "prodx7k2p",
		`{{ if gt (len .machine.name) 9 }}{{ trunc -11 .machine.name }}{{ else }}{{ .machine.name }}{{ end }}`: "6d9fb-x7k2p",
		"{{ trunc 99 .machine.name }}": name,
		long + "{{ .machine.name }}":   Name(long + name),
	} {
		machine := &infrav1.LatheMachine{Spec: infrav1.LatheMachineSpec{NameTemplate: text}}
		machine.Name = name
		got, err := MachineName(machine)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
}

func TestBadNameTemplatesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"{{ .machine.name":                            "cannot be parsed",
		"{{ .cluster.name }}":                         "nameTemplate fails",
		"{{ .machine.name }}.example.com":             "cannot have a domain",
		"fixed":                                       "must keep the last 5",
		"{{ trunc 15 .machine.name }}":                "must keep the last 5",
		"VM_{{ .machine.name }}":                      `gives "VM_a-x7k2p"`,
		`{{ printf "%9s" .machine.name }}`:            "cannot call printf",
		"{{ range 9 }}a{{ end }}":                     "can have only",
		"{{ $a := .machine.name }}{{ $a }}":           "can have only",
		`{{ define "a" }}{{ end }}{{ template "a" }}`: "can have only",
	} {
		_, err := MachineSpec(infrav1.LatheMachineSpec{NameTemplate: text})
		assert.ErrorContains(t, err, want, text)
	}
}
