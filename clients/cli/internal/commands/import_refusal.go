package commands

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/cluster-api-lathe/lathe/controller/api/v1alpha1"
)

const (
	// verdictWait is how long `import start` waits for the controller and Forklift to check the import.
	verdictWait = 30 * time.Second
	// forkliftSettles is how long a refusal by Forklift must stand to count. Forklift also refuses a Plan whose maps it
	// has yet to test.
	forkliftSettles = 10 * time.Second
)

var errCannotStart = invalid("the import cannot start as it is; edit or delete it")

// needsEdit reports whether the controller has found a mistake that keeps an import from starting.
func needsEdit(object *infrav1.LatheImport) bool {
	switch readyReason(object) {
	case "InvalidSpec", "NoVDDK", "ForkliftTooOld":
		return true
	}
	return false
}

func readyReason(object *infrav1.LatheImport) string {
	if ready := meta.FindStatusCondition(object.Status.Conditions, infrav1.ReadyCondition); ready != nil {
		return ready.Reason
	}
	return ""
}

// mayHaveStarted is false as long as nothing has been done to a source VM. The controller adds its finalizer first.
func mayHaveStarted(object *infrav1.LatheImport) bool {
	return len(object.Finalizers) > 0 || object.Spec.Started != nil || object.Status.Finished
}

// verdict follows a new import until it has been accepted or refused.
type verdict struct {
	// refusedSince is when Forklift's present refusal was first seen.
	refusedSince time.Time
}

// update reports whether the import has been checked, and whether it was refused.
func (v *verdict) update(object *infrav1.LatheImport, now time.Time) (isChecked, isRefused bool) {
	if mayHaveStarted(object) {
		return true, false
	}
	if needsEdit(object) {
		return true, true
	}
	if readyReason(object) != "ForkliftRefused" {
		v.refusedSince = time.Time{}
		// Any other false condition waits for something that is no part of the import, such as its source.
		return meta.IsStatusConditionFalse(object.Status.Conditions, infrav1.ReadyCondition), false
	}
	if v.refusedSince.IsZero() {
		v.refusedSince = now
	}
	isSettled := now.Sub(v.refusedSince) >= forkliftSettles
	return isSettled, isSettled
}

// awaitVerdict polls a new import until it has been checked. It returns errCannotStart if it was refused.
func awaitVerdict(ctx context.Context, m *managementCluster, name string, w waitFlags) error {
	limit := verdictWait
	if w.wait && w.timeout > 0 {
		limit = min(limit, w.timeout)
	}
	var v verdict
	for began := time.Now(); time.Since(began) < limit; {
		sleep(ctx, importPoll, nil)
		var object infrav1.LatheImport
		if err := m.read(ctx, name, &object); err != nil {
			return err
		}
		isChecked, isRefused := v.update(&object, time.Now())
		if isRefused {
			return errCannotStart
		}
		if isChecked {
			return nil
		}
	}
	return nil
}

// withdraw deletes a new import that was refused, and returns why it was. If it stayed, its name would be taken, and it
// could power a VM off much later, once its mistake happened to come true.
func (in importFlags) withdraw(ctx context.Context, m *managementCluster, created *infrav1.LatheImport) error {
	var object infrav1.LatheImport
	if err := m.Get(ctx, client.ObjectKeyFromObject(created), &object); err != nil {
		return errors.Join(errCannotStart, err)
	}
	if object.UID != created.UID || object.Generation != 1 || mayHaveStarted(&object) {
		return invalid("the import was refused, and has changed since; see `lathe import status`")
	}
	why := sanitize(in.withFlagNames(readiness(object.Status.Conditions)))
	// With the precondition, an import that has started meanwhile is not cancelled.
	err := m.Delete(ctx, &object, client.Preconditions{ResourceVersion: &object.ResourceVersion})
	if client.IgnoreNotFound(err) != nil {
		return invalid("%s\nthe LatheImport could not be removed, so edit or delete it: %v", why, err)
	}
	return invalid("%s\nnothing was imported, and the LatheImport has been removed", why)
}

// checkSource returns an error if the import's source does not exist. A user who may not read sources is let through.
func (in importFlags) checkSource(ctx context.Context, m *managementCluster, namespace string) error {
	err := m.Get(ctx, client.ObjectKey{Namespace: namespace, Name: in.source}, &infrav1.LatheImportSource{})
	if !apierrors.IsNotFound(err) {
		return nil
	}
	problem := fmt.Sprintf("--source: namespace %s has no LatheImportSource %q", namespace, in.source)
	var sources infrav1.LatheImportSourceList
	if err := m.List(ctx, &sources, client.InNamespace(namespace), client.Limit(maxChoices)); err == nil && len(sources.Items) > 0 {
		var names []string
		for _, source := range sources.Items {
			names = append(names, source.Name)
		}
		problem += "; it has " + strings.Join(names, ", ")
	}
	return exitError{code: exitNotFound, error: errors.New(problem)}
}

// refusalOf returns the API server's reasons for refusing an import, by the flags that they are about.
func (in importFlags) refusalOf(err error) error {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || refusal.ErrStatus.Details == nil {
		return invalid("%v", err)
	}
	var lines []string
	for _, cause := range refusal.ErrStatus.Details.Causes {
		lines = append(lines, sanitize(in.withFlagNames(describeCause(cause))))
	}
	return invalid("%s", strings.Join(lines, "\n"))
}

func describeCause(cause metav1.StatusCause) string {
	if cause.Field == "" || cause.Field == "<nil>" {
		return cause.Message
	}
	return cause.Field + ": " + cause.Message
}

// importField matches a quotation, or else a field of a LatheImport, with its index and the field below that.
var importField = regexp.MustCompile(`"(?:\\.|[^"\\])*"|metadata\.name|spec\.(\w+)(?:\[(\d+)\])?(?:\.(\w+))?(?: in body)?`)

// withFlagNames replaces each field of a LatheImport in a message with the flag that set it.
func (in importFlags) withFlagNames(message string) string {
	flags := map[string]string{
		"source": "--source", "storageClass": "--storage-class", "networks": "--network", "datastores": "--datastore", "vms": "--vm",
	}
	return importField.ReplaceAllStringFunc(message, func(field string) string {
		parts := importField.FindStringSubmatch(field)
		index, err := strconv.Atoi(parts[2])
		isByID := err == nil && index >= len(in.names)
		switch {
		case field == "metadata.name":
			return "NAME"
		case parts[3] == "targetName":
			return "--target-name"
		case parts[1] == "vms" && isByID:
			return "--id"
		case flags[parts[1]] != "":
			return flags[parts[1]]
		}
		return field
	})
}
