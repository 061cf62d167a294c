package chaos

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// result is how a part of `make chaos` ended: a seed, or another long test.
type result struct {
	Part       string         `json:"part"`
	Replay     string         `json:"replay"`
	IsSeed     bool           `json:"isSeed,omitempty"`
	Passed     bool           `json:"passed"`
	Took       time.Duration  `json:"nanoseconds"`
	Violations []string       `json:"violations,omitempty"`
	Counts     map[string]int `json:"counts,omitempty"`
}

func (r result) String() string {
	verdict := "FAILED"
	if r.Passed {
		verdict = "passed"
	}
	text := fmt.Sprintf("%s %s in %s", r.Part, verdict, r.Took.Round(time.Second))
	if r.IsSeed {
		text += fmt.Sprintf(", with %d lifecycles and %d violations", r.Counts["lifecycles"], len(r.Violations))
	}
	return text
}

// record prints results, and keeps them in a file that is named after the code that they are about.
type record struct {
	source, code, file string
	resume             bool
	out                io.Writer
	// earlier has the file's results from before this run, oldest first.
	earlier []result

	mu sync.Mutex
	// current has a result for each part that this run has ended or skipped.
	current []result
	closed  bool
}

// openRecord reads the results that dir has for the code in source.
func openRecord(dir, source string, resume bool, out io.Writer) (*record, error) {
	code, err := hashCode(source)
	if err != nil {
		return nil, err
	}
	r := &record{source: source, code: code, file: filepath.Join(dir, code+".jsonl"), resume: resume, out: out}
	text, err := os.ReadFile(r.file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range bytes.Lines(text) {
		var one result
		// An interruption can leave half a line. Its part runs again.
		if err := json.Unmarshal(line, &one); err == nil {
			r.earlier = append(r.earlier, one)
		}
	}
	return r, os.MkdirAll(dir, 0o750)
}

// hashCode covers each file that git does not ignore, as it is now, committed or not. It leaves out the files
// that no run is built from: Markdown, which is where a run's figures go, and the tests of other packages.
func hashCode(source string) (string, error) {
	listed, err := exec.Command("git", "-C", source, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ":!*.md").Output()
	if err != nil {
		return "", fmt.Errorf("listing the checkout's files with git: %w", err)
	}
	names := strings.FieldsFunc(string(listed), func(c rune) bool { return c == 0 })
	names = slices.DeleteFunc(names, func(name string) bool {
		return strings.HasSuffix(name, "_test.go") && !strings.HasPrefix(name, "test/chaos/")
	})
	slices.Sort(names)
	var sums bytes.Buffer
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(source, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&sums, "%x %s\n", sha256.Sum256(content), name)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(sums.Bytes())), nil
}

func (r *record) say(format string, args ...any) {
	_, _ = fmt.Fprintf(r.out, "chaos: "+format+"\n", args...) // The file has the results too.
}

// sayResult prints a result. A failure is followed by its first violation, and by the command that replays it.
func (r *record) sayResult(prefix string, one result) {
	r.say("%s%v", prefix, one)
	if one.Passed {
		return
	}
	if len(one.Violations) > 0 {
		r.say("    %.300s", one.Violations[0])
	}
	r.say("    replay with: %s", one.Replay)
}

// skip reports whether a part need not run because it passed the last time. That result then counts as this run's.
func (r *record) skip(part string) bool {
	var last result
	for _, one := range r.earlier {
		if one.Part == part {
			last = one
		}
	}
	if !r.resume || !last.Passed {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current = append(r.current, last)
	r.say("%v (kept from an earlier run)", last)
	return true
}

// add prints a result, and keeps it unless the code has been edited since the run began.
func (r *record) add(one result) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil
	}
	r.current = append(r.current, one)
	r.sayResult("", one)
	code, err := hashCode(r.source)
	if err != nil {
		return err
	}
	if code != r.code {
		r.say("that result is not kept, because the code has changed during the run")
		return nil
	}
	line, err := json.Marshal(one)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(r.file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	// The newline comes first, to end any half line.
	_, err = fmt.Fprintf(file, "\n%s", line)
	return errors.Join(err, file.Close())
}

// close prints the summary. Later results are dropped.
func (r *record) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	var (
		seeds, violations, failed int
		took                      time.Duration
	)
	counts := map[string]int{}
	for _, one := range r.current {
		if one.IsSeed {
			seeds++
		}
		if !one.Passed {
			failed++
		}
		violations += len(one.Violations)
		took += one.Took
		for what, count := range one.Counts {
			counts[what] += count
		}
	}
	// A failure that a second try did not repeat is still a failure of this code.
	earlierFailures := slices.DeleteFunc(slices.Clone(r.earlier), func(one result) bool { return one.Passed })

	r.say("summary of %s", r.file)
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		r.say("%8d %s", counts[what], what)
	}
	for _, one := range r.current {
		r.sayResult("  ", one)
	}
	for _, one := range earlierFailures {
		r.sayResult("  in an earlier run, ", one)
	}
	r.say("%d seeds with %d lifecycles and %d violations; %d of %d parts failed, in %s; %d failed in earlier runs of this code",
		seeds, counts["lifecycles"], violations, failed, len(r.current), took.Round(time.Second), len(earlierFailures))
}

func TestRecord(t *testing.T) {
	dir, source := t.TempDir(), t.TempDir()
	require.NoError(t, exec.Command("git", "init", source).Run())
	write := func(name, content string) {
		require.NoError(t, os.WriteFile(filepath.Join(source, name), []byte(content), 0o600))
	}
	var out strings.Builder
	open := func(resume bool) *record {
		out.Reset()
		opened, err := openRecord(dir, source, resume, &out)
		require.NoError(t, err)
		return opened
	}
	seed := func(part string, violations ...string) result {
		return result{
			Part: part, Replay: "make " + part, IsSeed: true, Passed: len(violations) == 0, Took: time.Minute,
			Violations: violations, Counts: map[string]int{"lifecycles": 5},
		}
	}
	write("main.go", "first")

	interrupted := open(true)
	require.NoError(t, interrupted.add(seed("one")))
	require.NoError(t, interrupted.add(seed("two", "leak")))
	assert.Contains(t, out.String(), "two FAILED in 1m0s, with 5 lifecycles and 1 violations")
	interrupted.close()
	assert.Contains(t, out.String(), "1 of 2 parts failed")
	require.NoError(t, interrupted.add(seed("three")))

	write("README.md", "figures")
	write("main_test.go", "another package's test")
	resumed := open(true)
	assert.True(t, resumed.skip("one"))
	assert.False(t, resumed.skip("two"), "it failed")
	assert.False(t, resumed.skip("three"), "it ended after the interruption")
	require.NoError(t, resumed.add(seed("two")))
	resumed.close()
	assert.Contains(t, out.String(), "2 seeds with 10 lifecycles and 0 violations; 0 of 2 parts failed, in 2m0s; 1 failed in earlier runs")
	assert.Regexp(t, "in an earlier run, two FAILED.*\n.* leak\n.* replay with: make two\n", out.String())

	replay := open(false)
	assert.False(t, replay.skip("one"))
	require.NoError(t, replay.add(seed("one", "duplicate")))
	assert.False(t, open(true).skip("one"), "its replay failed")

	write("main.go", "second")
	require.NoError(t, replay.add(seed("four")))
	assert.False(t, open(true).skip("two"), "it passed on other code")
	write("main.go", "first")
	assert.True(t, open(true).skip("two"))
	assert.False(t, open(true).skip("four"), "the code changed while it ran")

	require.NoError(t, os.MkdirAll(filepath.Join(source, "test/chaos"), 0o750))
	write("test/chaos/checker_test.go", "stricter")
	assert.False(t, open(true).skip("two"), "it passed under another checker")
}
