package cli_test

import (
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/protofile"
	"github.com/cluster-api-lathe/lathe/internal/sim/oci"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestInventoryHasAllPages(t *testing.T) {
	s := newShell(t)
	out, _ := s.run(0, "site inventory --site vsphere", "")
	assert.Regexp(t, `(?s)image +\S*ubuntu-2404 .*2 CPUs, 2Gi, 20Gi disk .* vsphere.template.*network +\S*VM Network.*storage +\S*LocalDS_0`, out)
	out, _ = s.run(0, "site inventory failure-domains --site oci", "")
	assert.Regexp(t, `failure-domain .*AD-1`, out)
	assert.NotContains(t, out, "ubuntu")

	for command, want := range map[string]string{
		"site inventory i":                     "images\nsizes\nnetworks\nstorage\nfailure-domains\n",
		"site usage --site=":                   "oci\nvsphere\n",
		"machine create a --site oci --image=": "ubuntu-2404\nubuntu-2404-arm\n",
		"machine create --site oci --network=": "nodes\nprivate\n",
	} {
		out, _ = s.run(0, "__complete "+command, "")
		assert.Equal(t, want+":4\n", out, command)
	}

	for i := range 1000 {
		s.OCI.Add("images", "AVAILABLE", oci.Doc{"displayName": fmt.Sprint("image-", i)})
	}
	for _, format := range []string{"json", "yaml"} {
		out, _ = s.run(0, "site inventory image --site oci -o "+format, "")
		inventory := &lathev1.InventoryResponse{}
		_, err := protofile.Decode(format, []byte(out), inventory)
		require.NoError(t, err)
		assert.Len(t, inventory.GetItems(), 1002)
		assert.Empty(t, inventory.GetNextPageToken())
	}
	_, message := s.run(2, "machine create a --site oci --image none", "")
	assert.Contains(t, message, "and 982 more, which 'lathe site inventory images' lists")
}

func TestTheFleetAndItsUsageOutliveASiteThatHangs(t *testing.T) {
	s := newShell(t)
	s.start("a b --tenant dev-1 --owner me")
	s.start("c")
	s.run(0, "machine create d --site oci --image ubuntu-2404 --network nodes --cpus 4 --memory 8Gi --wait --tenant team-a --scope "+
		s.OCI.OtherCompartment, "")

	// This accepts connections and never answers.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	config := strings.Replace(readText(t, s.Config), "\n    vsphere:\n", `
    hung: {vsphere: {url: "https://`+silent.Addr().String()+`", username: u, password: p}, tenants: ["*"]}
    vsphere:
        quotas: {"dev-*": 2, team-b: 5}
        cpuQuotas: {"*": 16}
        memoryQuotas: {dev-1: 64Gi}
`, 1)
	worker := startWorker(t, config)
	t.Cleanup(func() { _ = silent.Close() })
	// A worker opens a scope's watch on first use, which must not count against the short timeout below.
	s.run(0, "site usage --site oci"+worker, "")
	s.run(0, "site usage --site vsphere"+worker, "")
	worker += " --timeout 2s"

	out, message := s.run(7, "machine list --all-sites"+worker, "")
	assert.Equal(t, "lathe: site hung: it did not answer within --timeout\n", message)
	assert.Regexp(t, `oci +d +RUNNING +\S+ +team-a +- +- +4 CPUs, 8Gi +\d+s +`+s.OCI.OtherCompartment, out)
	assert.Regexp(t, `vsphere +a +RUNNING +\S+ +dev-1 +me +- +2 CPUs, 2Gi +\d+s`, out)
	assert.Equal(t, 5, strings.Count(out, "\n"))

	out, _ = s.run(0, "site usage --site vsphere"+worker, "")
	assert.Regexp(t, `vsphere +- +1 +2 +2Gi .*\nvsphere +dev-1 +2/2 +4/16 +4Gi/64Gi .* a quota is used up\nvsphere +team-b +0/5 +0/16 +0 `, out)

	_, message = s.run(0, "machine create e --site vsphere --image ubuntu-2404 --tenant dev-1 --dry-run"+worker, "")
	assert.Contains(t, message, `warning: tenant "dev-1" has no room`)

	out, _ = s.run(7, "site usage --tenant team-a -o json"+worker, "")
	var report struct {
		Usage      []json.RawMessage
		Incomplete []string
	}
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	assert.Equal(t, []string{"hung"}, report.Incomplete)
	require.Len(t, report.Usage, 2)
	assert.JSONEq(t, `{"site": "oci", "scope": "`+s.OCI.OtherCompartment+`", "tenant": "team-a",
		"machines": {"used": 1}, "cpus": {"used": 4}, "memoryMiB": {"used": 8192}}`, string(report.Usage[0]))

	out, _ = s.run(0, "__complete machine reboot"+strings.TrimSuffix(worker, " --timeout 2s")+" a x", "")
	assert.Equal(t, "b\nc\n:4\n", out)
}

func TestDeletingAMachineThatNeverWas(t *testing.T) {
	s := newShell(t)
	s.start("a")
	out, _ := s.run(0, "machine delete a typo --site vsphere", "")
	assert.Regexp(t, `a +GONE.*\ntypo +NOT_FOUND +- +there was no such machine`, out)
	out, message := s.run(0, "machine delete typo --site vsphere -o json", "")
	assert.JSONEq(t, `{"gone": true}`, out)
	assert.Equal(t, "lathe: typo: there was no such machine\n", message)
}
