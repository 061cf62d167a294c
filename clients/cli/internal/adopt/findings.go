package adopt

import (
	"fmt"
	"slices"
)

// findings are what the checks have found.
type findings struct {
	// obstacles stop the command. warnings do not.
	obstacles, warnings []string
}

func (f *findings) refuse(format string, args ...any) {
	f.obstacles = appendOnce(f.obstacles, fmt.Sprintf(format, args...))
}

func (f *findings) warn(format string, args ...any) {
	f.warnings = appendOnce(f.warnings, fmt.Sprintf(format, args...))
}

func appendOnce(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// report prints the findings, and returns ErrRefused if there is an obstacle.
func (r *run) report(f *findings) error {
	r.printList("Warnings", f.warnings)
	r.printList("In the way", f.obstacles)
	if len(f.obstacles) > 0 {
		return fmt.Errorf("something stands in the way, as listed above; %w", ErrRefused)
	}
	return nil
}

// refuse reports a single obstacle.
func (r *run) refuse(format string, args ...any) error {
	return fmt.Errorf("%s; %w", fmt.Sprintf(format, args...), ErrRefused)
}
