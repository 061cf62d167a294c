// Package leftout records the checks that a test run could not make, so that `make test` can list them at its end.
package leftout

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// Note adds a line to the file that LATHE_SKIPPED names, or to standard error without one.
func Note(check, needs string) error {
	name := cmp.Or(os.Getenv("LATHE_SKIPPED"), "/dev/stderr")
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return fmt.Errorf("noting that %s was left out: %w", check, err)
	}
	_, err = fmt.Fprintf(file, "left out: %s, which needs %s\n", check, needs)
	return errors.Join(err, file.Close())
}

// OutsideData returns the folder with other projects' CRDs and templates, which LATHE_TEST_DATA names. Without one it
// notes that the check is left out, and returns "". That is no error even in CI, since the repository does not hold
// those files.
func OutsideData(t *testing.T, check string) string {
	t.Helper()
	dir := os.Getenv("LATHE_TEST_DATA")
	if dir == "" {
		require.NoError(t, Note(check+" in "+t.Name(), "other projects' files in LATHE_TEST_DATA"))
	}
	return dir
}
