// Package adopt moves a running cluster from the KubeVirt, OCI or vSphere provider to Lathe, and back. docs/adopt.md
// describes it for users.
//
// Three rules keep the machines safe, wherever a run is killed:
//   - The Cluster is paused whenever its objects refer to both providers.
//   - The objects of at most one provider are active. The other's are fenced: paused, and the old provider's ownerless too.
//   - A LatheMachine is created only after its VM has Lathe's marks, and is fenced before the marks are removed.
//
// The Cluster's annotation says which phase it is in. Within a phase every step compares the live objects with the
// journal, and writes only what is missing.
package adopt

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/clients"
	"github.com/cluster-api-lathe/lathe/internal/safetext"
)

// Options say which cluster to act on, and through what.
type Options struct {
	// Kubernetes is an uncached client for the management cluster.
	Kubernetes client.Client
	Workers    *clients.Client

	Namespace, Cluster string
	// Site, if set, is the workers' site to use in place of the old provider's credentials.
	Site string

	// Out gets the findings and the progress.
	Out io.Writer
	// FormatError returns the text of a worker's error.
	FormatError func(error) string
}

var (
	// ErrRefused means that something stands in the way, and that the cluster is as it was.
	ErrRefused = errors.New("nothing was changed")
	// ErrTakenOver means that a later run has begun, to which this one has given way.
	ErrTakenOver = errors.New("another run of lathe adopt has taken over, so this one has stopped")
)

// run is one run of the command.
type run struct {
	Options
	// id tells this run from others on the same cluster. See takeOver.
	id string
	// isOwner is true once the Cluster has had this run's id.
	isOwner bool
}

func newRun(options Options) *run {
	options.Kubernetes = client.WithFieldOwner(options.Kubernetes, "lathe-adopt")
	return &run{Options: options, id: rand.Text()}
}

// printf prints one line. Names and messages in it come from elsewhere, so it is escaped.
func (r *run) printf(format string, args ...any) {
	_, _ = fmt.Fprintln(r.Out, safetext.Line(fmt.Sprintf(format, args...)))
}

func (r *run) printList(heading string, items []string) {
	if len(items) == 0 {
		return
	}
	r.printf("%s:", heading)
	for _, item := range items {
		r.printf("  - %s", item)
	}
}

// command returns the command line for a flag, such as "--undo".
func (r *run) command(flag string) string {
	return fmt.Sprintf("lathe adopt %s -n %s %s", r.Cluster, r.Namespace, flag)
}

// step is a part of a phase that can be repeated.
type step struct {
	// doing completes "while ...".
	doing string
	do    func(context.Context, *journal) error
}

func (r *run) perform(ctx context.Context, j *journal, steps ...step) error {
	for _, s := range steps {
		r.printf("%s", s.doing)
		if err := s.do(ctx, j); err != nil {
			return fmt.Errorf("%s: %w", s.doing, err)
		}
	}
	return nil
}

// withAdvice adds to the error of a run that has stopped midway what the user can do.
func (r *run) withAdvice(err error, advice string) error {
	if err == nil || !r.isOwner || errors.Is(err, ErrRefused) || errors.Is(err, ErrTakenOver) {
		return err
	}
	return fmt.Errorf("%w\nThe machines keep running. %s", err, advice)
}
