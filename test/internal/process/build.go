package process

import (
	"fmt"
	"os/exec"
)

// Build runs `go build` for a directory of programs, as releases are built.
func Build(dir string, args ...string) error { return BuildIn("", dir, args...) }

// BuildIn is Build with another working directory, such as that of another module.
func BuildIn(source, dir string, args ...string) error {
	command := exec.Command("go", append([]string{"build", "-o", dir + "/"}, args...)...)
	command.Dir = source
	command.Env = append(command.Environ(), "CGO_ENABLED=0")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return nil
}
