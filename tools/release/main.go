// Command release builds what `make release` publishes.
package main

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const module = "github.com/cluster-api-lathe/lathe"

var (
	source     = flag.String("source", "", "the checkout")
	kustomize  = flag.String("kustomize", "", "the kustomize program")
	out        = flag.String("out", "", "the directory to fill")
	version    = flag.String("version", "", "the release's version")
	platforms  = flag.String("platforms", "", "OS/ARCH pairs")
	registry   = flag.String("registry", "", "where the images will be")
	buildFlags = flag.String("build-flags", "", "more flags for go build")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := release(); err != nil {
		log.Fatal(err)
	}
}

// checkVersion refuses a version whose release series is not in metadata.yaml, since clusterctl would not install it.
func checkVersion() error {
	metadata, err := os.ReadFile(filepath.Join(*source, "deploy/templates/metadata.yaml"))
	if err != nil {
		return err
	}
	series := regexp.MustCompile(`^v(\d+)\.(\d+)\.\d+(-[-.0-9A-Za-z]+)?$`).FindStringSubmatch(*version)
	if series == nil || !bytes.Contains(metadata, fmt.Appendf(nil, "major: %s, minor: %s,", series[1], series[2])) {
		return fmt.Errorf("VERSION: %q must be a version such as v0.1.0, of a series in deploy/templates/metadata.yaml", *version)
	}
	return nil
}

func release() error {
	if err := checkVersion(); err != nil {
		return err
	}
	// clusterctl expects this layout in a local repository.
	folder, err := filepath.Abs(filepath.Join(*out, "infrastructure-lathe", *version))
	if err != nil {
		return err
	}
	if err := os.RemoveAll(folder); err != nil {
		return err
	}
	for _, step := range []func(string) error{writeManifests, writeDefaultTemplate, buildPrograms, buildImages, writeChecksums} {
		if err := step(folder); err != nil {
			return err
		}
	}
	fmt.Println(folder)
	return nil
}

func run(env []string, program string, args ...string) ([]byte, error) {
	command := exec.Command(program, args...) //nolint:gosec // The Makefile names the programs.
	command.Dir = *source
	command.Env = append(os.Environ(), env...)
	command.Stderr = os.Stderr
	return command.Output()
}

func writeManifests(folder string) error {
	for _, part := range []string{"templates", "monitoring"} {
		if err := os.CopyFS(folder, os.DirFS(filepath.Join(*source, "deploy", part))); err != nil {
			return err
		}
	}
	components, err := run(nil, *kustomize, "build", "deploy/base")
	if err != nil {
		return fmt.Errorf("kustomize: %w", err)
	}
	// Image names are literal, because some clusterctl commands parse them without substituting variables.
	components = regexp.MustCompile(`image: \S+/(lathe-\w+):latest`).
		ReplaceAll(components, []byte("image: "+*registry+"/${1}:"+*version))
	return os.WriteFile(filepath.Join(folder, "infrastructure-components.yaml"), components, 0o600)
}

// writeDefaultTemplate copies the vsphere flavor to the name that clusterctl asks for without --flavor.
func writeDefaultTemplate(folder string) error {
	template, err := os.ReadFile(filepath.Join(folder, "cluster-template-vsphere.yaml"))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, "cluster-template.yaml"), template, 0o600)
}

func programFile(folder, program, platform string) string {
	return filepath.Join(folder, program+"-"+strings.Replace(platform, "/", "-", 1))
}

func buildPrograms(folder string) error {
	for platform := range strings.FieldsSeq(*platforms) {
		system, arch, _ := strings.Cut(platform, "/")
		for _, program := range []string{"lathe", "lathe-server", "lathe-controller", "lathe-sandbox"} {
			args := append([]string{"build"}, strings.Fields(*buildFlags)...)
			args = append(args, "-ldflags", "-s -w -X "+module+"/internal/version.release="+*version)
			args = append(args, "-o", programFile(folder, program, platform), "./cmd/"+program)
			if _, err := run([]string{"CGO_ENABLED=0", "GOOS=" + system, "GOARCH=" + arch}, "go", args...); err != nil {
				return fmt.Errorf("building %s for %s: %w", program, platform, err)
			}
		}
	}
	return nil
}

func writeChecksums(folder string) error {
	files := os.DirFS(folder)
	names, err := fs.Glob(files, "*")
	if err != nil {
		return err
	}
	var sums []byte
	for _, name := range names {
		content, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), name)
	}
	return os.WriteFile(filepath.Join(folder, "checksums.txt"), sums, 0o600)
}
