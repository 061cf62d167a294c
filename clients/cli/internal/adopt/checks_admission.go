package adopt

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// rehearsal has the API server and its webhooks try writes, and store none. The vSphere and OCI providers have webhooks
// that must answer before their objects can be changed, so a provider that is stopped would leave the Cluster paused midway.
type rehearsal struct {
	dry      *run
	findings *findings
	// failed has the kinds for which a write has failed. They are not tried again, since a silent webhook takes 10 seconds.
	failed map[string]bool
}

func (r *run) rehearse(f *findings) *rehearsal {
	dry := *r
	dry.Kubernetes = client.NewDryRunClient(r.Kubernetes)
	return &rehearsal{dry: &dry, findings: f, failed: map[string]bool{}}
}

// try makes one write. Other checks report an object or a kind that is missing.
func (h *rehearsal) try(object client.Object, write func() error) {
	kind := kindOf(object)
	if h.failed[kind] {
		return
	}
	if err := ignoreAbsent(write()); err != nil {
		h.failed[kind] = true
		h.findings.refuse("the API server would refuse a write to %v", err)
	}
}

func (h *rehearsal) switchReferences(ctx context.Context, inv *inventory, translate func(reference) (reference, bool)) {
	for _, object := range inv.referrers() {
		h.try(object, func() error { return h.dry.switchReference(ctx, object, translate) })
	}
}

// rehearseMove tries the changes that the move makes to Cluster API's objects and the old provider's.
func (r *run) rehearseMove(ctx context.Context, inv *inventory, j *journal, f *findings) {
	h := r.rehearse(f)
	for _, object := range j.fenced() {
		h.try(object, func() error { return update(ctx, h.dry, object, r.fence) })
	}
	h.switchReferences(ctx, inv, j.toLathe)
}

// rehearseUndo is rehearseMove for the move back, which also creates the old objects that are gone.
func (r *run) rehearseUndo(ctx context.Context, inv *inventory, j *journal, f *findings) {
	h := r.rehearse(f)
	for _, saved := range j.Old {
		h.try(saved, func() error {
			err := update(ctx, h.dry, saved, unpauseObject[*unstructured.Unstructured])
			if isAbsent(err) {
				_, err = h.dry.recreate(ctx, saved)
			}
			return err
		})
	}
	h.switchReferences(ctx, inv, j.toOld)
}
