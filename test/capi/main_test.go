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

	"github.com/cluster-api-lathe/lathe/internal/sim/kube"
	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
	"github.com/cluster-api-lathe/lathe/sandbox"
	"github.com/cluster-api-lathe/lathe/test/internal/peers"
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
	// underRace builds the controller with the race detector. It is also set when the tests themselves have that, which
	// costs far more, since the simulators run in their process.
	underRace = os.Getenv("LATHE_RACE_CONTROLLER") != ""
)

func TestMain(m *testing.M) {
	if err := setUpAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func setUpAndRun(m *testing.M) error {
	tools, err := kube.Make("kubernetes")
	if err != nil {
		return err
	}
	_, err = (&kube.ControlPlane{Tools: tools}).Program("kube-controller-manager")
	if err != nil || runtime.GOOS != "linux" {
		return guesttest.LeaveOut("test/capi", "Linux, and kube-controller-manager on PATH or from micromamba")
	}
	bin, err = os.MkdirTemp("", "lathe-capi-test-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(bin) }()
	if err := build(); err != nil {
		return err
	}
	// Every controller and operator writes its races to a file, so none is missed when a test kills the program or
	// never reads its output. Without atexit_sleep_ms, each would take a second longer to exit.
	raceLog := filepath.Join(bin, "race")
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+raceLog); err != nil {
		return err
	}
	box, err = sandbox.Start(context.Background(), sandbox.Options{Kubernetes: true, WithoutLathe: true, BootTime: 100 * time.Millisecond, Logger: slog.Default()})
	if err != nil {
		return err
	}
	defer box.Stop()
	if err := peers.Install(box.Management, "kubevirt", "oci", "vsphere"); err != nil {
		return err
	}
	shared = install(box.Management, "lathe-system")
	defer shared.close()
	shared.serveWebhooks()
	m.Run()
	return detectedRaces(raceLog)
}

// detectedRaces returns an error with each report of the race detector, which adds a process id to its log_path.
func detectedRaces(logPath string) error {
	files, err := filepath.Glob(logPath + ".*")
	if err != nil {
		return err
	}
	var races []error
	for _, file := range files {
		report, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		races = append(races, fmt.Errorf("lathe-controller has a data race:\n%s", report))
	}
	return errors.Join(races...)
}

func build() error {
	release = filepath.Join(bin, "infrastructure-lathe", version)
	_, err := output(nil, "make", "-C", root, "release", "VERSION="+version, "PLATFORMS=linux/"+runtime.GOARCH, "RELEASEFLAGS=", "DIST="+bin)
	if err != nil {
		return err
	}
	for _, program := range []string{"lathe", "lathe-server", "lathe-controller"} {
		if underRace && program == "lathe-controller" {
			// Leaving out the debugging data shortens the link. A race's report does not need it.
			_, err = output([]string{"CGO_ENABLED=1"}, "go", "build", "-race", "-ldflags=-w", "-o", bin, root+"/cmd/"+program)
		} else {
			err = os.Symlink(filepath.Join(release, program+"-linux-"+runtime.GOARCH), filepath.Join(bin, program))
		}
		if err != nil {
			return err
		}
	}
	return nil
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
