package capi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/cluster-api-lathe/lathe/internal/sandbox"
	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
)

const (
	root    = "../.."
	version = "v0.1.0-test"
)

var (
	// box has the simulators and the management cluster, in which shared is installed.
	box    *sandbox.Sandbox
	shared *installation
	// release is what `make release` has built, and bin has its programs under their own names.
	release, bin string
	// underRace puts the controller under the race detector too.
	underRace bool
)

func TestMain(m *testing.M) {
	if err := setUpAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func setUpAndRun(m *testing.M) (err error) {
	tools, err := kube.Make("kubernetes")
	if err != nil {
		return err
	}
	if _, err := (&kube.ControlPlane{Tools: tools}).Program("kube-controller-manager"); err != nil || runtime.GOOS != "linux" {
		return guesttest.LeaveOut("test/capi", "Linux, and kube-controller-manager on PATH or from micromamba")
	}
	if bin, err = os.MkdirTemp("", "lathe-capi-test-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(bin) }()
	if err := build(); err != nil {
		return err
	}
	box, err = sandbox.Start(context.Background(), sandbox.Options{Kubernetes: true, WithoutLathe: true, BootTime: 100 * time.Millisecond, Logger: slog.Default()})
	if err != nil {
		return err
	}
	defer box.Stop()
	shared = install(box.Management, "lathe-system")
	defer shared.close()
	shared.serveWebhooks()
	m.Run()
	return nil
}

func build() error {
	release = filepath.Join(bin, "infrastructure-lathe", version)
	_, err := output(nil, "make", "-C", root, "release", "VERSION="+version, "PLATFORMS=linux/"+runtime.GOARCH, "RELEASEFLAGS=", "DIST="+bin)
	for _, program := range []string{"lathe", "lathe-server", "lathe-controller"} {
		if underRace && program == "lathe-controller" {
			_, buildErr := output(nil, "go", "build", "-race", "-o", bin, root+"/cmd/"+program)
			err = errors.Join(err, buildErr)
		} else {
			err = errors.Join(err, os.Symlink(filepath.Join(release, program+"-linux-"+runtime.GOARCH), filepath.Join(bin, program)))
		}
	}
	return err
}

// output returns a program's standard output, or an error with the rest.
func output(env []string, program string, args ...string) ([]byte, error) {
	command := exec.Command(program, args...)
	command.Env = append(os.Environ(), env...)
	text, err := command.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w\n%s", command, err, failure.Stderr)
	}
	return text, err
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
