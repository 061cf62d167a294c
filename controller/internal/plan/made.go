package plan

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/log"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
	"github.com/cluster-api-lathe/lathe/internal/plan"
)

// madeAnnotation is on a plan's Cluster, and holds a copy of the plan's spec.made as JSON.
const madeAnnotation = "lathe.cluster.x-k8s.io/made"

// firstReleaseDefaults are those of a Cluster without madeAnnotation, which only the first release made.
var firstReleaseDefaults = infrav1.Made{CiliumVersion: "1.18.2", KubeVIPImage: "ghcr.io/kube-vip/kube-vip:v0.8.9"}

// annotateMade copies the defaults that the plan was rendered with to the Cluster that is about to be applied.
func (p *pass) annotateMade() error {
	text, err := json.Marshal(cmp.Or(p.Object.Spec.Made, &plan.Defaults))
	if err != nil {
		return fmt.Errorf("encoding spec.made: %w", err)
	}
	p.wanted.Find(plan.Cluster).SetAnnotations(map[string]string{madeAnnotation: string(text)})
	return nil
}

// restoreMade puts spec.made back on a plan that has lost it while its Cluster exists, as after `kubectl replace`.
// The plan would otherwise get this release's defaults, which could roll its machines.
func (p *pass) restoreMade(ctx context.Context) error {
	if p.Object.Spec.Made != nil || p.cluster == nil {
		return nil
	}
	made, err := madeFrom(p.cluster.Annotations)
	if err != nil {
		return fmt.Errorf("reading annotation %s of the Cluster: %w", madeAnnotation, err)
	}
	log.FromContext(ctx).Info("Restoring spec.made from the Cluster")
	p.Object.Spec.Made = &made
	return p.Save(ctx)
}

func madeFrom(annotations map[string]string) (infrav1.Made, error) {
	text, found := annotations[madeAnnotation]
	if !found {
		return firstReleaseDefaults, nil
	}
	var made infrav1.Made
	err := json.Unmarshal([]byte(text), &made)
	return made, err
}
