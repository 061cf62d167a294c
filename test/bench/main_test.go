package bench

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/cluster-api-lathe/lathe/test/internal/process"
	"github.com/cluster-api-lathe/lathe/test/internal/rig"
)

var bin string

var build = sync.OnceValue(func() (err error) {
	if bin, err = os.MkdirTemp("", "lathe-bench-"); err != nil {
		return err
	}
	return process.Build(bin, "../../cmd/lathe-server", "../../cmd/lathe-controller", "./control")
})

func TestMain(m *testing.M) {
	flag.Parse()
	if !isChosen(rowNames()...) {
		fmt.Fprintf(os.Stderr, "%s matches none of these rows:\n%s\n", chosenRows, strings.Join(rowNames(), "\n"))
		os.Exit(2)
	}
	began := time.Now()
	m.Run()
	_ = os.RemoveAll(bin)
	if len(table) > 0 {
		took := time.Since(began)
		row("the time for the rows above", fmt.Sprintf("%.0f minutes", took.Minutes()), "under 90 minutes", took < 90*time.Minute)
	}
	printTable()
}

func newRig(t testing.TB, sites map[string]rig.Site) *rig.Rig {
	require.NoError(t, build())
	return rig.New(t, bin, sites)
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

func machineNames(count int) (names []string) {
	for i := range count {
		names = append(names, machineName(i))
	}
	return names
}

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
