package operator

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Validity is how long a certificate is valid, and how long before it expires it is renewed.
type Validity struct{ Lifetime, RenewBefore time.Duration }

// Options are the operator's flags.
type Options struct {
	Namespace string
	// Repair keeps the objects of deploy/managed as they were released.
	Repair bool
	// CertManager leaves the certificates to cert-manager.
	CertManager bool
	// WorkerServices are the Services that the certificate of lathe-server is for.
	WorkerServices []string
	CA, Leaf       Validity
	// Propagation is how long a changed Secret or ConfigMap may take to reach every pod.
	Propagation time.Duration
	// Overlap is how long an old CA stays trusted once the new one signs.
	Overlap time.Duration
}

// Check refuses durations with which a TLS handshake could fail during a rotation, or with which one rotation would
// follow another at once. It also refuses names that cannot be in a certificate.
func (o Options) Check() error {
	var problems []error
	require := func(holds bool, message string) {
		if !holds {
			problems = append(problems, errors.New(message))
		}
	}
	rotationTime := o.Propagation + o.Overlap
	require(o.Propagation >= time.Second, "--propagation must be at least 1s")
	require(o.Overlap >= o.Propagation, "--ca-overlap must be at least --propagation, or the old CA goes before its certificates do")
	require(o.CA.RenewBefore >= rotationTime, "--ca-renew-before must be at least --propagation and --ca-overlap together")
	require(o.CA.Lifetime-o.CA.RenewBefore > rotationTime,
		"--ca-lifetime must exceed --ca-renew-before by more than a rotation takes: --propagation and --ca-overlap")
	require(o.Leaf.RenewBefore > o.Propagation, "--leaf-renew-before must be longer than --propagation")
	require(o.Leaf.Lifetime-o.Leaf.RenewBefore > o.Propagation, "--leaf-lifetime must exceed --leaf-renew-before by more than --propagation")
	require(o.Leaf.Lifetime <= o.CA.Lifetime, "--leaf-lifetime must not be longer than --ca-lifetime")
	require(o.CA.Lifetime <= 20*365*24*time.Hour, "--ca-lifetime must be at most 20 years")
	require(o.CA.Lifetime%time.Second == 0 && o.Leaf.Lifetime%time.Second == 0, "--ca-lifetime and --leaf-lifetime must be whole seconds")
	for _, name := range append([]string{o.Namespace}, o.WorkerServices...) {
		require(len(validation.IsDNS1123Label(name)) == 0, fmt.Sprintf("--namespace or --worker-services: %q is not a DNS label", name))
	}
	return errors.Join(problems...)
}

// LimitCache keeps the watches to the installation's namespace. The operator watches only metadata, and reads each
// object from the API server.
func (o Options) LimitCache(settings *cache.Options) {
	settings.DefaultNamespaces = map[string]cache.Config{o.Namespace: {}}
	settings.ByObject = map[client.Object]cache.ByObject{
		&corev1.Namespace{}: {Field: fields.OneTermEqualSelector("metadata.name", o.Namespace)},
	}
}
