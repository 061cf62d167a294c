package nodes

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
)

// kubeconfigReader reads clusters' kubeconfig Secrets, and refuses one that is over the limits on YAML. A tenant can
// write such a Secret, and one with many aliases would otherwise take all of the controller's memory.
type kubeconfigReader struct{ client.Reader }

func (r kubeconfigReader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if err := r.Reader.Get(ctx, key, object, options...); err != nil {
		return err
	}
	read, isSecret := object.(*corev1.Secret)
	if !isSecret {
		return nil
	}
	// A syntax error is left to the kubeconfig's parser.
	tooLarge, isTooLarge := errors.AsType[*yamllimit.Error](yamllimit.Check(read.Data[secret.KubeconfigDataName]))
	if isTooLarge {
		return fmt.Errorf("the kubeconfig in Secret %s: %w", key, tooLarge)
	}
	return nil
}
