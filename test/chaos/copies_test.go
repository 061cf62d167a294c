package chaos

import (
	"context"
	"regexp"
	"slices"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// copyOf makes a copy that stays protected until the run ends. It returns nil if the run is over.
func (s story) copyOf(original vm, name string, asRestore bool) (copied vm) {
	made := s.administer("copying "+original.id(), func(ctx context.Context) (err error) {
		copied, err = original.copy(ctx, name, asRestore)
		return err
	})
	if !made || !s.protectForeign(copied, "the copy "+copied.id()+" of "+s.name) {
		return nil
	}
	s.count("copies")
	return copied
}

// backupName is the original's own name where the platform allows that.
func (s story) backupName() string {
	if s.platform.uniqueNames {
		return s.name + "-backup"
	}
	return s.name
}

func (m *machine) copyBeside() {
	if !m.bringUp() {
		return
	}
	clone := m.copyOf(m.vm, m.name+"-clone", false)
	backup := m.copyOf(m.vm, m.backupName(), true)
	if m.deleteBeside(clone, backup) && m.expectGone("") {
		m.machine(m.name, m.platform.spec).live()
	}
}

// stampField is the stamp in the progress of OCI and KubeVirt.
var stampField = regexp.MustCompile(`,"u?id":"[^"]*"`)

func removeStamp(marks map[string]string) {
	delete(marks, "lathe.id")
	for key, value := range marks {
		if isProgress(key) {
			marks[key] = stampField.ReplaceAllString(value, "")
		}
	}
}

func (m *machine) copyUnstamped() {
	if !m.bringUp() {
		return
	}
	m.editMarks(m.vm, removeStamp)
	if m.deleteBeside(m.copyOf(m.vm, m.name+"-backup", true)) {
		m.expectGone("")
	}
}

func (m *machine) twinUnstamped() {
	if !m.bringUp() {
		return
	}
	m.editMarks(m.vm, removeStamp)
	// One worker deletes the machine, so the others know of that only from their watches, which show the twin instead.
	m.client = m.direct[0]
	m.deleteBeside(m.copyOf(m.vm, m.name, true))
}

// deleteBeside deletes a machine once Lathe has seen its copies.
func (m *machine) deleteBeside(copies ...vm) bool {
	report := m.awaitListed(copies)
	if !m.expectAnswer(running, m.createCall(""), m.bootstrapCall("")) || !m.delete() {
		return false
	}
	// This is judged only now, so that a Delete which goes by it has done its damage.
	if len(report.GetDuplicates()) > 0 {
		m.violate("wrong answer", "%s has the duplicates %v", m.name, report.GetDuplicates())
	}
	return m.expectGone(m.handle)
}

// awaitListed returns a report that has each copy among its copies or its duplicates.
func (m *machine) awaitListed(copies []vm) (report *lathev1.Machine) {
	m.until("listing the copies of "+m.name, func(ctx context.Context) string {
		answer, err := m.client.Machines.Get(ctx, &lathev1.GetMachineRequest{Ref: m.order.GetRef(), Handle: m.handle})
		if problem := m.note(answer.GetMachine(), answer.GetHandle(), err); problem != "" {
			return problem
		}
		report = answer.GetMachine()
		listed := slices.Concat(report.GetCopies(), report.GetDuplicates())
		isMissing := slices.ContainsFunc(copies, func(copied vm) bool { return !slices.Contains(listed, copied.id()) })
		return wait.Unless(!isMissing, listed)
	})
	return report
}

func (m *machine) replaceByRestore() {
	if !m.bringUp() {
		return
	}
	backup := m.copyOf(m.vm, m.backupName(), true)
	if backup == nil || !m.removeVM(m.vm) {
		return
	}
	// The name is free only now, so the restore takes it.
	if m.platform.uniqueNames {
		if m.copyOf(backup, m.name, true) == nil {
			return
		}
		m.vm = nil
	}
	if !m.delete() || !m.expectAnswer(gone, m.deleteCall("")) {
		return
	}
	if m.platform.uniqueNames {
		m.expectAnswer(nameTaken, m.createCall(""))
	}
}

func (m *machine) renameAndMove() {
	if !m.bringUp() {
		return
	}
	m.administer("moving "+m.name, func(context.Context) error { return m.vm.(movableVM).renameAndMove(m.name + "-renamed") })
	if m.expectAnswer(running, m.bootstrapCall(m.handle), m.createCall(m.handle)) && m.expect(0, "duplicate") {
		m.delete()
	}
}
