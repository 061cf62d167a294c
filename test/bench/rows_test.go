package bench

import (
	"flag"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	backends = []string{"kubevirt", "vsphere", "oci"}
	titles   = map[string]string{"kubevirt": "KubeVirt", "vsphere": "vSphere", "oci": "OCI"}

	// chosenRows is not go test's own -bench, because several rows share one fleet, and so one benchmark.
	chosenRows = regexp.MustCompile("")
	table      []string
)

func init() {
	flag.TextVar(chosenRows, "rows", regexp.MustCompile(""), "the rows to measure, as a regular expression")
}

// rowNames returns what -rows chooses from. `make bench` runs RealGuests from test/guests.
func rowNames() []string {
	names := []string{"Clusters", "LoneMachine", "StuckTenant", "VCenterCalls", "MoreWorkers", "Overload", "RealGuests"}
	for _, name := range []string{"Ready200", "Ready1000", "OtherTenant", "Restart", "Idle", "Delete", "LargeSite"} {
		for _, backend := range backends {
			names = append(names, name+"/"+backend)
		}
	}
	return names
}

// extraRows run only if -rows matches them. With them, a whole run can take more than 90 minutes on two slow cores.
var extraRows = []string{"Delete/vsphere", "Delete/oci"}

// isChosen reports whether any of the rows is to be measured.
func isChosen(rows ...string) bool {
	return slices.ContainsFunc(rows, func(name string) bool {
		if chosenRows.String() == "" {
			return !slices.Contains(extraRows, name)
		}
		return chosenRows.MatchString(name)
	})
}

func skipUnlessChosen(b *testing.B, rows ...string) {
	if !isChosen(rows...) {
		b.SkipNow()
	}
}

// row prints a result, and keeps it for the table. A missed target shows there, and fails nothing.
func row(measure, result, target string, met bool) {
	mark := map[bool]string{true: "yes", false: "**no**"}[met]
	if target == "" {
		mark = ""
	}
	line := fmt.Sprintf("| %s | %s | %s | %s |", measure, result, target, mark)
	fmt.Println(line)
	table = append(table, line)
}

func printTable() {
	if len(table) == 0 {
		return
	}
	fmt.Printf("\nOn %d cores, %s/%s:\n\n", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH)
	fmt.Printf("| measure | result | target | met |\n|---|---|---|---|\n%s\n", strings.Join(table, "\n"))
}

// ratioTarget bounds Lathe's time by a multiple of the control's, and some polls on top of that.
type ratioTarget struct {
	factor float64
	poll   time.Duration
}

func (t ratioTarget) String() string {
	text := fmt.Sprintf("%g × the control", t.factor)
	if t.poll > 0 {
		text += fmt.Sprintf(", and a poll of %.0f s", t.poll.Seconds())
	}
	return text
}

// comparisonRow compares the medians. A provider has no samples if none of its runs has come that far.
func comparisonRow(measure string, lathe, control samples, target ratioTarget) {
	switch {
	case len(lathe) == 0:
	case len(control) == 0:
		row(measure, lathe.String(), "", true)
	default:
		ratio := float64(lathe.median()) / float64(control.median())
		limit := time.Duration(target.factor*float64(control.median())) + target.poll
		row(measure, fmt.Sprintf("%s; control %s: %.2f ×", lathe, control, ratio), target.String(), lathe.median() <= limit)
	}
}

// samples are times of one kind.
type samples []time.Duration

func (s samples) median() time.Duration {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// p99 is the least of the samples that 99% of them do not exceed.
func (s samples) p99() time.Duration { return slices.Sorted(slices.Values(s))[(len(s)*99+99)/100-1] }

func (s samples) worst() time.Duration { return slices.Max(s) }

// String has the median, and the range of more than one sample.
func (s samples) String() string {
	if len(s) == 1 {
		return seconds(s[0])
	}
	return fmt.Sprintf("%s (%s to %s)", seconds(s.median()), seconds(slices.Min(s)), seconds(s.worst()))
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
