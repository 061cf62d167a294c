package adopt

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

const (
	journalVersion = 1
	journalKey     = "journal.json.gz"
	journalType    = "lathe.cluster.x-k8s.io/adoption"
	// maxJournal is the most bytes that a journal has when stored, below Kubernetes's 1 MiB for a Secret.
	maxJournal = 960 << 10
	// maxJournalText is the most bytes that it has before compression.
	maxJournalText = 64 << 20
)

// journal is the plan of an adoption, and all that is needed to undo it. It is written once, before the first change,
// and holds no progress. It has no Secret's data, and no UID in it is relied on, since clusterctl move changes them.
type journal struct {
	Version int `json:"version"`

	// Old has the old provider's objects whole: first the cluster, and each owner before what it owns.
	Old []*unstructured.Unstructured `json:"old"`

	Cluster        *infrav1.LatheCluster           `json:"cluster"`
	FailureDomains []clusterv1.FailureDomain       `json:"failureDomains,omitempty"`
	Templates      []*infrav1.LatheMachineTemplate `json:"templates,omitempty"`
	Machines       []*adoptedMachine               `json:"machines,omitempty"`

	// Moves has what each reference to an old object becomes.
	Moves []move `json:"moves"`
	// AlreadyLathes has the references to Lathe's objects that the cluster had before, as through lathe convert --live.
	AlreadyLathes []reference `json:"alreadyLathes,omitempty"`
	// Dependents are the claims and Secrets that the old objects own.
	Dependents []dependent `json:"dependents,omitempty"`
}

// adoptedMachine is a LatheMachine, with what its calls need from its Machine.
type adoptedMachine struct {
	Object *infrav1.LatheMachine `json:"object"`
	// Machine is the name of the Machine.
	Machine       string `json:"machine"`
	ControlPlane  bool   `json:"controlPlane,omitempty"`
	FailureDomain string `json:"failureDomain,omitempty"`
	WorkerGroup   string `json:"workerGroup,omitempty"`

	// ownResources is what a worker would delete with the machine. It is only shown, and not stored.
	ownResources []string
}

type reference = clusterv1.ContractVersionedObjectReference

type move struct {
	Old reference `json:"old"`
	New reference `json:"new"`
}

func (j *journal) encode() ([]byte, error) {
	text, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if _, err := writer.Write(text); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	if len(text) > maxJournalText || packed.Len() > maxJournal {
		return nil, fmt.Errorf("it would have %d KiB, and %d KiB compressed; the limits are %d and %d",
			len(text)>>10, packed.Len()>>10, maxJournalText>>10, maxJournal>>10)
	}
	return packed.Bytes(), nil
}

func decodeJournal(packed []byte) (*journal, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(reader, maxJournalText+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxJournalText {
		return nil, fmt.Errorf("it has more than %d KiB", maxJournalText>>10)
	}
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &header); err != nil {
		return nil, err
	}
	if header.Version != journalVersion {
		return nil, fmt.Errorf("it has format version %d, and this release reads version %d", header.Version, journalVersion)
	}
	j := &journal{}
	if err := json.Unmarshal(text, j); err != nil {
		return nil, err
	}
	if !j.isWhole() {
		return nil, errors.New("parts of it are missing")
	}
	return j, nil
}

func (j *journal) isWhole() bool {
	for _, m := range j.Machines {
		if m == nil || m.Object == nil || m.Object.Spec.Binding == nil {
			return false
		}
	}
	return len(j.Old) > 0 && j.Cluster != nil && j.Cluster.Spec.Binding != nil
}

// journalSecret returns an empty Secret with the journal's name. It is a Secret because a machine's spec can have user data.
func (r *run) journalSecret() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Cluster + "-lathe-adoption"}}
}

// readJournal returns nil if there is none.
func (r *run) readJournal(ctx context.Context) (*journal, error) {
	secret, err := getLive(ctx, r, r.journalSecret())
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the journal: %w", err)
	}
	j, err := decodeJournal(secret.Data[journalKey])
	if err != nil {
		return nil, fmt.Errorf("the journal in Secret %s cannot be read: %w", secret.Name, err)
	}
	return j, nil
}

// requireJournal is readJournal for a phase that cannot do without one.
func (r *run) requireJournal(ctx context.Context) (*journal, error) {
	j, err := r.readJournal(ctx)
	if err == nil && j == nil {
		return nil, r.refuse("the journal, Secret %s, has been deleted; restore it", r.journalSecret().Name)
	}
	return j, err
}

// checkJournalIsKept refuses a cluster that has been changed, and whose journal someone has deleted.
func (r *run) checkJournalIsKept(ctx context.Context, cluster *clusterv1.Cluster) error {
	ref := cluster.Spec.InfrastructureRef
	infrastructure, err := r.getByKind(ctx, ref.GroupKind(), r.key(ref.Name))
	if ignoreAbsent(err) != nil {
		return err
	}
	isUntouched := err == nil && !isLathes(ref) && infrastructure.GetLabels()[replacedLabel] == ""
	if isUntouched {
		return nil
	}
	_, err = r.requireJournal(ctx)
	return err
}

// writeJournal stores the journal. The Cluster owns it, so it is moved and deleted with the Cluster.
func (r *run) writeJournal(ctx context.Context, j *journal) error {
	packed, err := j.encode()
	if err != nil {
		return err
	}
	secret := r.journalSecret()
	secret.Type = journalType
	secret.Immutable = new(true)
	secret.Labels = map[string]string{clusterv1.ClusterNameLabel: r.Cluster}
	secret.Data = map[string][]byte{journalKey: packed}
	secret.OwnerReferences, err = r.withLiveUIDs(ctx, r.clusterAsOwner())
	if err != nil {
		return err
	}
	return r.create(ctx, secret)
}

func (r *run) deleteJournal(ctx context.Context, _ *journal) error {
	if err := r.checkMayWrite(ctx); err != nil {
		return err
	}
	return client.IgnoreNotFound(r.Kubernetes.Delete(ctx, r.journalSecret()))
}

// clusterAsOwner has no UID. See withLiveUIDs.
func (r *run) clusterAsOwner() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: clusterv1.GroupVersion.String(), Kind: clusterv1.ClusterKind, Name: r.Cluster}
}
