package kubevirt

import (
	"context"
	"strings"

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

// missingRights lists those of the rights that the account lacks, or returns "".
func (s *site) missingRights(ctx context.Context, namespace string, rights []right) (string, error) {
	var missing []string
	for _, wanted := range rights {
		allowed, err := s.may(ctx, namespace, wanted)
		if err != nil {
			return "", err
		}
		if !allowed {
			missing = append(missing, wanted.String())
		}
	}
	return strings.Join(missing, ", "), nil
}

// requireRights fails with BACKEND_FORBIDDEN unless the account has all of the rights.
func (s *site) requireRights(ctx context.Context, namespace string, rights []right) error {
	missing, err := s.missingRights(ctx, namespace, rights)
	if missing != "" {
		return fault.New(fault.BackendForbidden, "in namespace %s the site's account may not %s", namespace, missing)
	}
	return err
}
