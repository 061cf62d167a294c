package bench

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/cluster-api-lathe/lathe/test/internal/process"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

var (
	bin   string
	table []string
)

var build = sync.OnceValue(func() (err error) {
	if bin, err = os.MkdirTemp("", "lathe-bench-"); err != nil {
		return err
	}
	return process.Build(bin, "../../cmd/lathe-server", "../../cmd/lathe-controller", "./control")
})

func TestMain(m *testing.M) {
	m.Run()
	_ = os.RemoveAll(bin)
	if len(table) > 0 {
		fmt.Printf("\nOn %d cores, %s/%s:\n\n| measure | result | target | met |\n|---|---|---|---|\n%s\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, strings.Join(table, "\n"))
	}
}

func newRig(t testing.TB, sites map[string]rig.Site) *rig.Rig {
	require.NoError(t, build())
	return rig.New(t, bin, sites)
}

// row adds to the table. A missed target shows there, and fails nothing.
func row(measure, result, target string, met bool) {
	mark := map[bool]string{true: "yes", false: "**no**"}[met]
	if target == "" {
		mark = ""
	}
	table = append(table, fmt.Sprintf("| %s | %s | %s | %s |", measure, result, target, mark))
}

func seconds(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 20*time.Second:
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return fmt.Sprintf("%.0f s", d.Seconds())
}

// each runs work for the numbers below count, some at a time.
func each(t testing.TB, count, atOnce int, work func(i int) error) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := range count {
		group.Go(func() error { return work(i) })
	}
	require.NoError(t, group.Wait())
}

// scaled lets -short try the benchmarks out quickly.
func scaled(count int) int {
	if testing.Short() {
		return count / 20
	}
	return count
}

func machineName(i int) string { return fmt.Sprintf("m-%05d", i) }

func sum(counts map[string]int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

// since leaves in counts what has been added after an earlier reading.
func since(earlier, counts map[string]int) map[string]int {
	for kind, count := range earlier {
		if counts[kind] -= count; counts[kind] == 0 {
			delete(counts, kind)
		}
	}
	return counts
}
