package kubevirt

import (
	"context"
	"strings"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	virt "kubevirt.io/api/core/v1"

	"github.com/cluster-api-lathe/lathe/server/internal/fault"
)

// right is one verb on a resource. As in a role, the resource may end in a subresource, after a slash.
type right struct{ verb, group, resource string }

var (
	powerRights = []right{callStop.right(), callSoftReboot.right(), callReset.right(), callUnpause.right()}
	// adoptRights leaves out the one on claims, which only a site that may read them needs.
	adoptRights = []right{patchRight(instances), patchRight(secrets), patchRight(dataVolumes)}
	// consoleRights leaves out those for a screenshot, which few machines need.
	consoleRights = []right{{verb: "list", resource: "pods"}, {verb: "get", resource: "pods/log"}}
	// The API server authorizes the first segment of a subresource's path, and KubeVirt then the whole path.
	screenshotRights = []right{
		{verb: "get", group: virt.SubresourceGroupName, resource: "virtualmachineinstances/vnc"},
		{verb: "get", group: virt.SubresourceGroupName, resource: "virtualmachineinstances/vnc/screenshot"},
	}
)

func patchRight(kind resource) right {
	return right{verb: "patch", group: kind.Group, resource: kind.Resource}
}

func (r right) String() string {
	if r.group == "" {
		return r.verb + " " + r.resource
	}
	return r.verb + " " + r.resource + " in " + r.group
}

// may asks the API server whether the site's account has a right in a namespace.
func (s *site) may(ctx context.Context, namespace string, wanted right) (bool, error) {
	kind, part, _ := strings.Cut(wanted.resource, "/")
	review, err := s.objects.Resource(accessReviews).Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": accessReviews.GroupVersion().String(), "kind": "SelfSubjectAccessReview",
		"spec": map[string]any{"resourceAttributes": map[string]any{
			"namespace": namespace, "group": wanted.group, "resource": kind, "subresource": part, "verb": wanted.verb,
		}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return false, classify(err)
	}
	return tree{fields: review.Object}.at("status").fields["allowed"] == true, nil
}

// lacking returns those of the rights that the account lacks. It asks for the given rights at the same time, and
// repeats a question whose answer is lost.
func (s *site) lacking(ctx context.Context, namespace string, rights []right) ([]right, error) {
	allowed := make([]bool, len(rights))
	var reviews errgroup.Group
	for i, wanted := range rights {
		reviews.Go(func() (err error) {
			allowed[i], err = s.may(ctx, namespace, wanted)
			if fault.Is(err, fault.SiteUnreachable) {
				allowed[i], err = s.may(ctx, namespace, wanted)
			}
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return nil, err
	}
	var missing []right
	for i, wanted := range rights {
		if !allowed[i] {
			missing = append(missing, wanted)
		}
	}
	return missing, nil
}

// missingRights lists those of the rights that the account lacks, or returns "".
func (s *site) missingRights(ctx context.Context, namespace string, rights []right) (string, error) {
	missing, err := s.lacking(ctx, namespace, rights)
	var names []string
	for _, one := range missing {
		names = append(names, one.String())
	}
	return strings.Join(names, ", "), err
}

// requireRights fails with BACKEND_FORBIDDEN unless the account has all of the rights.
func (s *site) requireRights(ctx context.Context, namespace string, rights []right) error {
	missing, err := s.missingRights(ctx, namespace, rights)
	if missing != "" {
		return fault.New(fault.BackendForbidden, "in namespace %s the site's account may not %s", namespace, missing)
	}
	return err
}
