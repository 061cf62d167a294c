package sshcheck

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
)

func zip(t *testing.T, text string) string {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, err := writer.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return out.String()
}

const multipartData = "Content-Type: multipart/mixed; boundary=\"B\"\r\nMIME-Version: 1.0\r\n\r\n" +
	"--B\r\nContent-Type: text/cloud-config\r\n\r\nusers: [ann]\r\n" +
	"--B\r\nContent-Type: text/x-shellscript\r\nContent-Transfer-Encoding: base64\r\n\r\nIyEvYmluL3NoCnRydWUK\r\n" +
	"--B\r\nContent-Type: text/cloud-boothook\r\n\r\n#!/bin/sh\r\necho theirs\r\n--B--\r\n"

func TestCloudInitReadsTheUsersOwnDataPlusTheLogin(t *testing.T) {
	key, _ := guesttest.NewKey(t)
	for name, c := range map[string]struct{ data, users, config, script string }{
		"no users":     {"#cloud-config\nbootcmd: [a]", "debian", `{"bootcmd": ["a"]}`, ""},
		"list":         {"#cloud-config\nusers: [{name: ann}]\n", "ann", `"ann"`, ""},
		"with default": {"#cloud-config\nusers: [default, ann]\n", "ann debian", `"default"`, ""},
		"scalar":       {"#cloud-config\nusers: ann,default\n", "ann debian", `"ann,default"`, ""},
		"jinja":        {"## template: jinja\n#cloud-config\nfqdn: {{ v1.local_hostname }}\n{% if true %}\nusers: [bob]\n{% endif %}\n", "bob", `"node-1"`, ""},
		"not ASCII":    {"#cloud-config\r\nfinal_message: é ✓\r\n", "debian", `\u00e9 \u2713`, ""},
		"script":       {"#!/bin/sh\necho a: b\n--x\n\n", "debian", "{}", "#!/bin/sh\necho a: b\n--x\n\n"},
		"gzip":         {zip(t, "#cloud-config\nusers: [ann]\n"), "ann", `"ann"`, ""},
		"MIME":         {multipartData, "ann", `"ann"`, "#!/bin/sh\ntrue\n"},
		"gzipped MIME": {zip(t, multipartData), "ann", `"ann"`, "#!/bin/sh\ntrue\n"},
		"archive":      {"#cloud-config-archive\n- '#cloud-config\n\n  users: [ann]'\n", "ann", `"ann"`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			added, err := AddLogin([]byte(c.data), key.PublicKey())
			require.NoError(t, err)
			twice, err := AddLogin(added, key.PublicKey())
			require.NoError(t, err)
			assert.Equal(t, added, twice)

			alone, reading := guesttest.Read(t, []byte(c.data)), guesttest.Read(t, added)
			assert.Contains(t, reading.Boothooks[user], strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key.PublicKey()))))
			delete(reading.Boothooks, user)
			assert.Equal(t, alone, reading)

			// There was something to compare.
			assert.Equal(t, c.users, strings.Join(reading.Users, " "))
			assert.Contains(t, reading.Config, c.config)
			assert.Equal(t, c.script, reading.Scripts["part-001"]+reading.Scripts["part-002"])
		})
	}
}

func TestDataThatCannotTakeTheLogin(t *testing.T) {
	key, _ := guesttest.NewKey(t)
	for data, want := range map[string]string{
		"version: v1alpha1\nmachine: {}\n":  "cloud-init's headers",
		"\x1f\x8bnonsense":                  "damaged gzip",
		zip(t, strings.Repeat("#!", 3<<20)): "limit of 4 MiB",
	} {
		_, err := AddLogin([]byte(data), key.PublicKey())
		assert.ErrorContains(t, err, want)
	}
}

func bootWith(t *testing.T, key ssh.Signer, address string) *guesttest.Guest {
	data, err := AddLogin([]byte("#cloud-config\n"), key.PublicKey())
	require.NoError(t, err)
	return guesttest.Boot(t, data, netip.MustParseAddr(address))
}

func TestCheckAgainstOpenSSH(t *testing.T) {
	key, _ := guesttest.NewKey(t)
	otherKey, _ := guesttest.NewKey(t)
	for _, address := range []string{"127.0.0.1", "::1"} {
		guest := bootWith(t, key, address)
		closed := netip.AddrPortFrom(guest.Address.Addr(), 1)
		targets := []netip.AddrPort{closed, guest.Address}

		require.ErrorContains(t, Run(t.Context(), targets[:1], key), "no connection")
		require.ErrorIs(t, Run(t.Context(), targets, key), errUnfinished)
		for _, content := range []string{"", "no success", strings.Repeat("success\n", 1<<20)} {
			guest.WriteSentinel(content)
			require.ErrorIs(t, Run(t.Context(), targets, key), errUnfinished)
		}
		guest.WriteSentinel("success\n")
		require.NoError(t, Run(t.Context(), targets, key))
		require.ErrorContains(t, Run(t.Context(), targets[1:], otherKey), "refused the key")
	}
}

func TestTheKeyCanDoNothingElse(t *testing.T) {
	key, _ := guesttest.NewKey(t)
	guest := bootWith(t, key, "127.0.0.1")
	guest.WriteSentinel("success\n")
	dial := func(account string) (*ssh.Client, error) {
		return ssh.Dial("tcp", guest.Address.String(), &ssh.ClientConfig{
			User: account, Auth: []ssh.AuthMethod{ssh.PublicKeys(key)},
			HostKeyCallback: ssh.InsecureIgnoreHostKey(), //nolint:gosec // The test's own sshd.
		})
	}
	_, err := dial("root")
	require.Error(t, err)
	client, err := dial(user)
	require.NoError(t, err)
	defer func() { _ = client.Close() }()

	for _, command := range []string{"id", "cat /etc/passwd", ""} {
		session, err := client.NewSession()
		require.NoError(t, err)
		require.Error(t, session.RequestPty("xterm", 24, 80, nil))
		output, err := session.CombinedOutput(command)
		require.NoError(t, err)
		assert.Equal(t, "success\n", string(output), "sshd runs the forced command in place of %q", command)
	}
	_, err = client.Dial("tcp", guest.Address.String())
	require.ErrorContains(t, err, "prohibited")
	_, err = client.Listen("tcp", "127.0.0.1:0")
	require.Error(t, err)
}

func TestASilentGuestIsHungUpOn(t *testing.T) {
	key, _ := guesttest.NewKey(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	ctx, timeUp := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- Run(ctx, []netip.AddrPort{listener.Addr().(*net.TCPAddr).AddrPort()}, key) }()

	conn, err := listener.Accept()
	require.NoError(t, err)
	_, err = conn.Read(make([]byte, 1))
	require.NoError(t, err)
	timeUp()
	require.ErrorContains(t, <-result, "did not answer in time")
	_, err = io.Copy(io.Discard, conn)
	require.NoError(t, err)
}
