package machine

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// dataSecrets reads bootstrap Secrets from the API server, since the controller does not cache them. It remembers that it
// has found one, so that a machine makes no request while it waits for its turn. It never keeps the data.
type dataSecrets struct {
	api client.Reader

	mu sync.Mutex
	// found has the name of each LatheMachine's Secret, if that had data when it was last read.
	found map[client.ObjectKey]string
}

func newDataSecrets(api client.Reader) *dataSecrets {
	return &dataSecrets{api: api, found: map[client.ObjectKey]string{}}
}

// exists reports whether a machine's Secret has data. It asks the API server only until that is so.
func (s *dataSecrets) exists(ctx context.Context, o *observed) (bool, error) {
	s.mu.Lock()
	name, isKnown := s.found[client.ObjectKeyFromObject(o.object)]
	s.mu.Unlock()
	if isKnown && name == o.dataSecretName() {
		return true, nil
	}
	secret, err := s.read(ctx, o)
	return secret != nil, err
}

// read returns a machine's Secret as it is now, or nil if there is none with data.
func (s *dataSecrets) read(ctx context.Context, o *observed) (*corev1.Secret, error) {
	key := client.ObjectKeyFromObject(o.object)
	secret, err := objects.Find[corev1.Secret](ctx, s.api, key.Namespace, o.dataSecretName())
	if err != nil {
		return nil, fmt.Errorf("reading the bootstrap data: %w", err)
	}
	if secret == nil || len(secret.Data["value"]) == 0 {
		s.forget(key)
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found[key] = secret.Name
	return secret, nil
}

func (s *dataSecrets) forget(object client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.found, object)
}

func waitingForSecret(name string) condition.Condition {
	return condition.WaitingForBootstrapData.Waiting("waiting for Secret %s to exist with the key value", name)
}

// dataFormats maps the format in a bootstrap Secret to the worker's. Any other is delivered unread.
var dataFormats = map[string]string{"": "", "cloud-config": "CloudConfig", "ignition": "Ignition"}

// prepareBootstrap reads the bootstrap Secret for a request, and adds the SSH check if the spec asks for one.
func (r *reconciler) prepareBootstrap(ctx context.Context, o *observed) (*lathev1.BootstrapData, error) {
	secret, err := r.dataSecrets.read(ctx, o)
	if err != nil {
		return nil, err
	}
	if secret == nil {
		return nil, condition.BlockedError{Condition: waitingForSecret(o.dataSecretName())}
	}
	format, known := dataFormats[string(secret.Data["format"])]
	if !known {
		format = "Opaque"
	}
	check, err := r.ensureSSHCheck(ctx, o)
	if err != nil {
		return nil, err
	}
	content := &lathev1.BootstrapData_Data{Data: secret.Data["value"]}
	return &lathev1.BootstrapData{Content: content, Format: format, Check: check}, nil
}
