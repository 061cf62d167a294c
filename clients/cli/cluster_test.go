package cli_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	"github.com/cluster-api-lathe/lathe/sandbox"
)

func TestAClustersLife(t *testing.T) {
	s := newShell(t)
	s.run(3, "cluster get c --site oci", "")
	out, progress := s.run(0, "cluster ensure c --site oci --owner me", "")
	assert.Regexp(t, `c +READY +198\.51\.100\.\d+:6443 +AD-1,AD-2,AD-3`, out+progress)
	again, _ := s.run(0, "cluster get c --site oci", "")
	assert.Equal(t, out, again)
	assert.Regexp(t, `(?s)\n\nRESOURCE +ID\ncompartment +ocid1\.compartment\..*\nserviceSubnet +ocid1\.subnet\.`, out)
	s.run(4, "cluster delete c --site oci", "")
	out, progress = s.run(0, "cluster delete c --site oci --owner me", "")
	assert.Regexp(t, `c +GONE`, out)
	assert.Contains(t, progress, "removing subnet c-endpoint")

	out, _ = s.run(0, "cluster ensure v -f -", "{endpoint: {host: '2001:db8::1'}, vsphere: {}}")
	assert.Contains(t, out, "[2001:db8::1]:6443")
	_, problem := s.run(2, "cluster ensure v --site vsphere", "")
	assert.Contains(t, problem, ": endpoint.host: is required")
}

func TestValidatePrintsAChecklist(t *testing.T) {
	s := newShell(t)
	out, _ := s.run(0, "validate -f -", spec)
	assert.Regexp(t, `(?s)ok +login\n.*ok +template\n.*the machine: 2 CPUs, 2048 MiB, 0 GPUs, amd64`, out)
	out, _ = s.run(2, "validate -f -", "cluster: {endpoint: {host: api.example.com}}\nmachines: [{count: 3, spec: {vsphere: {template: nope}}}]")
	assert.Regexp(t, `(?s)warn +endpoint\n.*FAIL +template\n +machines\[0\].spec.vsphere.template: .*"nope".*\n +-> Name one template`, out)
	assert.NotContains(t, out, "disks", "they cannot be checked without the template")
	out, _ = s.run(2, "validate -f - -o json", "oci: {cidr: 10.0.0.0/8}")
	assert.Contains(t, out, `"field": "cluster.oci.cidr"`)
	_, problem := s.run(2, "validate -f -", "vsphere: {templat: t}")
	assert.Contains(t, problem, `"template"`)

	_, problem = s.run(2, "validate -f -", "")
	assert.Equal(t, "lathe: standard input: the file is empty\n", problem)

	out, _ = s.run(0, "site check", "")
	assert.Regexp(t, `(?s)site oci\n.*ok +compartment\nsite vsphere\n.*ok +privileges\n`, out)
	assert.Regexp(t, `warn +isolation\n +site: several tenants share the site`, out)
	s.VCenter.Revoke("VirtualMachine.Inventory.Delete")
	out, _ = s.run(2, "site check vsphere", "")
	assert.Contains(t, out, "lacks: VirtualMachine.Inventory.Delete")
	defer s.VCenter.Outage()()
	s.run(5, "site check vsphere", "")
}

func TestSiteCheckFailsWhileTheWorkerRefusesItsConfig(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	started, err := sandbox.Start(t.Context(), sandbox.Options{Listen: "127.0.0.1:0", Dir: dir, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(started.Stop)
	s := shell{started, t}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "lathe.yaml"), []byte("sites: {lab: {vspher: {}}}"), 0o600))
	wait.For(t, "the worker to read the edit", func() string {
		_, problem := s.run(0, "site list", "")
		return wait.Unless(problem != "", "no complaint")
	})
	_, problem := s.run(2, "site check vsphere", "")
	assert.Regexp(t, `these checks are of an earlier one: .*vspher`, problem)
}
