package oci

import (
	"slices"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

// Anyone can launch an instance with another's tags and metadata. This file tells the instances that Lathe launched,
// the originals, from such copies.

// sortOut divides the instances that were seen under a name, oldest first, into the originals and the live copies. It
// drops those that no longer have the name's marks.
func sortOut(instances []*instance, name string) (originals []*instance, copies []backend.Machine) {
	for _, i := range instances {
		switch {
		case !i.isMarked(name):
		case i.isOriginal(originals):
			originals = append(originals, i)
		case !i.terminated():
			copies = append(copies, backend.Copy(i.marks, i.id))
		}
	}
	return originals, copies
}

func (i *instance) isMarked(name string) bool { return !i.lostMarks && i.marks.Name == name }

// isStill reports whether a later read of an instance shows the same machine. It may have been released since, and even
// adopted again.
func (i *instance) isStill(earlier *instance) bool {
	return i.isMarked(earlier.marks.Name) && value(i.plan.Adoption).At == value(earlier.plan.Adoption).At
}

// hasLeft reports whether an instance that was once seen under a name has been released, and so no longer holds it.
func (i *instance) hasLeft(name string) bool {
	isAdoptedAsAnother := i.adopted() && !i.lostMarks && i.marks.Name != name
	return i.released || isAdoptedAsAnother
}

// isOriginal reports whether Lathe launched or adopted an instance. older are the originals of its name that came before it.
func (i *instance) isOriginal(older []*instance) bool {
	if i.progress.Stamp != "" {
		return i.progress.Stamp == stampOf(i.id)
	}
	// There is no stamp until Lathe first changes the tags. But OCI launches one instance for each retry token.
	// Lathe launches with an earlier token than a live instance's only while lists do not show that instance yet.
	return !slices.ContainsFunc(older, func(other *instance) bool {
		wasListed := !other.terminated() && i.marks.Created.Sub(other.marks.Created) > maxListLag
		return other.token == i.token || (other.token > i.token && wasListed)
	})
}

// checkMarksIntact is for a name that has no live original. It fails if one of its instances was the machine until
// someone changed its tags. expected is the OCID in the caller's handle, or empty. A released instance counts only if
// the handle names it, so that the name can be used again.
func checkMarksIntact(instances []*instance, name, expected string) error {
	for _, i := range instances {
		if i.hasLeft(name) && expected != i.id {
			continue
		}
		isCopy := i.progress.Stamp != "" && i.progress.Stamp != stampOf(i.id)
		isAnother := expected != "" && expected != i.id
		if !i.isMarked(name) && !i.terminated() && !isCopy && !isAnother {
			return backend.MarksRemoved("instance " + i.id)
		}
	}
	return nil
}

func isAnyAlive(instances []*instance) bool {
	return slices.ContainsFunc(instances, func(i *instance) bool { return !i.terminated() })
}
