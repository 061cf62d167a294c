package cli_test

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/cluster-api-lathe/lathe/clients/cli"
	"github.com/cluster-api-lathe/lathe/internal/protofile"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/sandbox"
)

const spec = "vsphere: {template: ubuntu-2404}"

type shell struct {
	*sandbox.Sandbox
	t *testing.T
}

func newShell(t *testing.T) shell {
	t.Parallel()
	return startShell(t)
}

func startShell(t *testing.T) shell {
	s, err := sandbox.Start(t.Context(), sandbox.Options{Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(s.Stop)
	return shell{s, t}
}

// run requires an exit code.
func (s shell) run(code int, command, stdin string) (stdout, stderr string) {
	s.t.Helper()
	var out, errs bytes.Buffer
	args := append([]string{"--server", s.Worker.Addr()}, strings.Fields(command)...)
	require.Equal(s.t, code, cli.Run(s.t.Context(), args, strings.NewReader(stdin), &out, &errs), "%s: %s", command, &errs)
	return out.String(), errs.String()
}

func (s shell) file(content string) string {
	path := filepath.Join(s.t.TempDir(), "file")
	require.NoError(s.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestAMachinesLife(t *testing.T) {
	s := newShell(t)
	out, progress := s.run(0, "machine create a b -f - --wait", "\ufeff---\r\n# a spec\r\n"+spec+"\r\n")
	assert.Regexp(t, `(?s)NAME +STATE.*\na +HELD.*\nb +HELD`, out)
	assert.Regexp(t, `a +HELD`, progress)

	const data = "\ufeff#cloud-config\r\n\xff"
	s.run(2, "machine bootstrap a --site vsphere", "")
	out, _ = s.run(0, "machine bootstrap a --site vsphere --bootstrap - --wait", data)
	assert.Regexp(t, `a +RUNNING +RUNNING +SUCCEEDED +10\.0\.0\.`, out)
	assert.Equal(t, data, string(s.VCenter.VMs("a")[0].GuestInfo("guestinfo.userdata")))
	s.run(0, "machine bootstrap a --site vsphere --node-joined --wait", "")
	assert.Empty(t, s.VCenter.VMs("a")[0].GuestInfo("guestinfo.userdata"))

	for _, format := range []string{"json", "yaml"} {
		out, _ = s.run(0, "machine list --site vsphere -o "+format, "")
		page := &lathev1.ListMachinesResponse{}
		_, err := protofile.Decode(format, []byte(out), page)
		require.NoError(t, err)
		require.Len(t, page.GetMachines(), 2)
		assert.True(t, page.GetMachines()[0].GetBootstrap().GetConfirmed())
	}
	out, _ = s.run(0, "__complete machine delete --site vsphere a", "")
	assert.Equal(t, "a\nb\n:4\n", out)

	out, _ = s.run(0, "machine delete a b --site vsphere", "")
	assert.Regexp(t, `(?s)a +GONE.*b +GONE`, out)
	assert.Empty(t, s.VCenter.VMs(""))
}

func TestOneRequestFileServesEveryCommand(t *testing.T) {
	s := newShell(t)
	file := s.file("ref: {site: vsphere, name: a, owner: 'on'}\nbootstrap: {text: x}\nspec: {" + spec + "}")
	s.run(0, "machine create --wait -f "+file, "")
	out, _ := s.run(0, "machine get -o yaml -f "+file, "")
	assert.Contains(t, out, `owner: "on"`)
	s.run(0, "machine delete -f "+file, "")
	s.run(3, "machine get -f "+file, "")
}

func TestExitCodesAndMessages(t *testing.T) {
	s := newShell(t)
	s.run(0, "machine create a -f - --wait", spec)
	for _, c := range []struct {
		code                 int
		command, stdin, want string
	}{
		{2, "machine craete", "", `did you mean "create"`},
		{2, "machine get a --colour", "", "unknown flag: --colour"},
		{2, "machine list -o xml", "", `"xml" is none of`},
		{2, "machine get", "", "name is required"},
		{2, "machine create b", "", "--file is required"},
		{2, "machine create b -f missing.yaml", "", "missing.yaml"},
		{2, "machine create b -f -", "vsphere:\n  template: t\n  cpu: 2\n", `standard input:3: vsphere: unknown key "cpu"`},
		{2, "machine create b -f -", "vsphere: {template: none, folder: none}", "  vsphere.folder: VM folder \"none\" was not found\n"},
		{2, "machine create b --bootstrap - -f " + s.file(spec), strings.Repeat("x", 600<<10), "limit of 512 KiB"},
		{2, "site list --server 192.0.2.1", "", "needs TLS"},
		{3, "machine get a b --site vsphere", "", "lathe: b: MACHINE_NOT_FOUND"},
		{4, "machine create a -f -", "{role: ControlPlane, " + spec + "}", "SPEC_MISMATCH"},
		{4, "machine delete a --site vsphere --owner me", "", "NOT_OWNED"},
		{5, "site list --server 127.0.0.1:1", "", "no worker answers at 127.0.0.1:1"},
	} {
		_, message := s.run(c.code, c.command, c.stdin)
		assert.Contains(t, message, c.want, c.command)
	}

	s.VCenter.FailNextTask("CloneVM_Task", "No space\n\u009b2J", &types.NoDiskSpace{})
	_, message := s.run(8, "machine create c -f - --wait", spec)
	assert.Contains(t, message, "CLONE_FAILED: cloning the template failed: No space  2J")

	s.VCenter.HoldTasks("CloneVM_Task")
	_, message = s.run(7, "machine create d -f - --wait --timeout 50ms", spec)
	assert.Contains(t, message, "gave up after 50ms, at: PROVISIONING")
}

func TestWatchPrintsChangesUntilInterrupted(t *testing.T) {
	s := newShell(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	reader, writer := io.Pipe()
	code := make(chan int)
	go func() {
		code <- cli.Run(ctx, []string{"--server", s.Worker.Addr(), "machine", "watch", "--site", "vsphere"}, nil, writer, io.Discard)
	}()
	lines := bufio.NewScanner(reader)
	until := func(word string) {
		for lines.Scan() && !strings.Contains(lines.Text(), word) {
			t.Log(lines.Text())
		}
	}
	until("HEALTHY")
	s.run(0, "machine create a -f - --wait", spec)
	until("HELD")
	s.run(0, "machine delete a --site vsphere", "")
	until("REMOVED")
	interrupt()
	require.NoError(t, reader.Close())
	assert.Equal(t, 130, <-code)
}
