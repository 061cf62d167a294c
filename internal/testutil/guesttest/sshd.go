package guesttest

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
)

// boot is the script that runs a guest's boothooks and sshd. It has a mount namespace of its own,
// so the accounts that boothooks add never reach the host.
const boot = `set -e
cp -a /etc "$1/etc"
mount --bind "$1/etc" /etc
mount -t tmpfs -o mode=755 none /home
mount -t tmpfs none /var/log
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd /run/cluster-api
mount --bind "$1/cluster-api" /run/cluster-api
for hook in "$1"/hooks/*; do sh "$hook"; sh "$hook"; done
ssh-keygen -q -t ed25519 -N '' -f /run/host_key
exec /usr/sbin/sshd -D -e -f /dev/null -h /run/host_key -p "$2" -o ListenAddress="$3" -o PidFile=none
`

// Guest is a real OpenSSH sshd with its default settings, on loopback.
type Guest struct {
	Address netip.AddrPort
	t       *testing.T
	dir     string
}

// Boot runs the boothooks of user data, twice as over two boots, and then sshd.
func Boot(t *testing.T, data []byte, address netip.Addr) *Guest {
	t.Helper()
	skipIfShort(t)
	Need(t, "Debian's openssh-server package, and root", "unshare", "--mount", "test", "-x", "/usr/sbin/sshd")
	require.True(t, address.IsLoopback())
	g := &Guest{t: t, dir: t.TempDir()}
	for _, name := range []string{"hooks", "cluster-api"} {
		require.NoError(t, os.Mkdir(filepath.Join(g.dir, name), 0o755)) //nolint:gosec // As in a guest.
	}
	for name, script := range Read(t, data).Boothooks {
		require.NoError(t, os.WriteFile(filepath.Join(g.dir, "hooks", name), []byte(script), 0o600))
	}
	free, err := net.Listen("tcp", netip.AddrPortFrom(address, 0).String())
	require.NoError(t, err)
	g.Address = free.Addr().(*net.TCPAddr).AddrPort()
	require.NoError(t, free.Close())

	port := strconv.Itoa(int(g.Address.Port()))
	sshd := exec.Command("unshare", "--mount", "sh", "-c", boot, "boot", g.dir, port, address.String()) //nolint:gosec // The script above.
	sshd.Stderr = t.Output()
	require.NoError(t, sshd.Start())
	t.Cleanup(func() {
		_ = sshd.Process.Signal(syscall.SIGTERM)
		_ = sshd.Wait()
	})
	wait.For(t, "sshd to listen", func() string {
		conn, err := net.Dial("tcp", g.Address.String())
		if err == nil {
			err = conn.Close()
		}
		return wait.Unless(err == nil, err)
	})
	return g
}

// WriteSentinel writes the file by which a guest says how bootstrap went.
func (g *Guest) WriteSentinel(content string) {
	path := filepath.Join(g.dir, "cluster-api", "bootstrap-success.complete")
	require.NoError(g.t, os.WriteFile(path, []byte(content), 0o644)) //nolint:gosec // As in a guest.
}
