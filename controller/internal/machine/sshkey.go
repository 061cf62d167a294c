package machine

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"time"

	"golang.org/x/crypto/ssh"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/cluster-api-lathe/lathe/controller/internal/objects"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// ensureSSHCheck returns the SSH check with the cluster's key, which it creates if there is none. It returns nil if the
// machine asks for no check.
func (r *reconciler) ensureSSHCheck(ctx context.Context, o *observed) (*lathev1.BootstrapCheck, error) {
	asked := o.object.Spec.SSHCheck
	if asked == nil {
		return nil, nil
	}
	name := o.cluster.Name + "-lathe-ssh"
	secret, err := objects.Find[corev1.Secret](ctx, r.Client, o.cluster.Namespace, name)
	if err == nil && secret == nil {
		secret, err = r.createSSHKey(ctx, o.cluster, name)
	}
	if err != nil {
		return nil, err
	}
	key := secret.Data[corev1.SSHAuthPrivateKey]
	if _, err := ssh.ParseRawPrivateKey(key); err != nil {
		return nil, fmt.Errorf("the key %s of Secret %s is not a private key", corev1.SSHAuthPrivateKey, name)
	}
	check := &lathev1.BootstrapCheck{Ssh: &lathev1.SSHCheck{PrivateKey: string(key), Port: asked.Port}}
	if asked.TimeoutSeconds > 0 {
		check.Timeout = durationpb.New(time.Duration(asked.TimeoutSeconds) * time.Second)
	}
	return check, nil
}

// createSSHKey makes the Secret with a cluster's key. The Cluster owns it, so it is moved and deleted with that.
func (r *reconciler) createSSHKey(ctx context.Context, cluster *clusterv1.Cluster, name string) (*corev1.Secret, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cluster.Namespace,
			Name:      name,
			Labels:    map[string]string{objects.CacheLabel: "ssh-key", clusterv1.ClusterNameLabel: cluster.Name},
		},
		Type: corev1.SecretTypeSSHAuth,
		Data: map[string][]byte{corev1.SSHAuthPrivateKey: pem.EncodeToMemory(block)},
	}
	if err := controllerutil.SetOwnerReference(cluster, secret, r.Client.Scheme()); err != nil {
		return nil, err
	}
	err = r.Client.Create(ctx, secret)
	if apierrors.IsAlreadyExists(err) {
		// Another machine of the cluster was first.
		existing := &corev1.Secret{}
		err = r.APIReader.Get(ctx, client.ObjectKeyFromObject(secret), existing)
		return existing, err
	}
	return secret, err
}
