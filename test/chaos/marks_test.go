package chaos

import (
	"context"
	"maps"
	"strings"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// editMarks changes a resource's marks, and returns a function that puts them back. That reports false if the run is over.
func (s story) editMarks(subject markedResource, edit func(marks map[string]string)) (undo func() bool) {
	var before map[string]string
	s.administer("reading the marks of "+subject.id(), func(ctx context.Context) (err error) {
		before, err = subject.marks(ctx)
		return err
	})
	set := func(marks map[string]string) bool {
		defer s.platform.awaitLists()
		return s.administer("marking "+subject.id(), func(ctx context.Context) error { return subject.setMarks(ctx, marks) })
	}
	edited := map[string]string{}
	maps.Copy(edited, before)
	edit(edited)
	if s.ctx.Err() == nil && maps.Equal(before, edited) {
		s.violate("outdated test", "the administrator found nothing to change in %v", before)
	}
	set(edited)
	return func() bool { return set(before) }
}

func removeMarks(marks map[string]string) { clear(marks) }

func (m *machine) giveToAnotherOwner() {
	if !m.bringUp() {
		return
	}
	undo := m.editMarks(m.vm, func(marks map[string]string) {
		for key, value := range marks {
			marks[key] = strings.ReplaceAll(value, m.owner(), "another")
		}
	})
	theirs := m.protect(m.vm, "another owner's "+m.name)
	m.expectAnswer(notOwned, m.deleteCall(m.handle), m.deleteCall(""), m.bootstrapCall(m.handle), m.createCall(""))
	if m.release(theirs) && undo() {
		m.delete()
	}
}

// expectLeftAlone requires that every call about the machine is refused, and changes nothing.
func (m *machine) expectLeftAlone(refusal outcome, what string) bool {
	protected := m.protect(m.vm, what)
	m.expectAnswer(refusal, m.deleteCall(m.handle), m.deleteCall(""), m.bootstrapCall(m.handle), m.createCall(m.handle))
	m.expectAnswer(refusal, m.getCalls(m.handle)...)
	return m.release(protected)
}

func (m *machine) removeMarks() {
	if !m.bringUp() {
		return
	}
	undo := m.editMarks(m.vm, removeMarks)
	if m.expectLeftAlone(marksRemoved, "the unmarked "+m.name) && undo() && m.expect(1, "duplicate") {
		m.delete()
	}
}

func (m *machine) markAsTemplate() {
	if !m.bringUp() {
		return
	}
	subject := m.vm.(vsphereVM)
	m.administer("making a template of "+m.name, subject.markAsTemplate)
	if m.expectLeftAlone(markedAsTemplate, "the template "+m.name) && m.administer("making a VM of "+m.name, subject.markAsVM) {
		m.delete()
	}
}

func isProgress(key string) bool { return strings.HasSuffix(key, "progress") }

func removeProgress(marks map[string]string) {
	maps.DeleteFunc(marks, func(key, _ string) bool { return isProgress(key) })
}

func emptyProgress(marks map[string]string) {
	for key := range marks {
		if isProgress(key) {
			marks[key] = "{}"
		}
	}
}

func (m *machine) clearProgress() {
	if !m.bringUp() {
		return
	}
	m.order.Bootstrap.Content = &lathev1.BootstrapData_Text{Text: "#cloud-config\nruncmd: [[echo, again]]\n"}
	for _, edit := range []func(map[string]string){removeProgress, emptyProgress} {
		m.editMarks(m.vm, edit)
		// Confirming erases the data, so the guest is inspected before that too.
		untilConfirmed, throughout := m.protectGuest(m.vm, "the running "+m.name), m.protectGuest(m.vm, "the confirmed "+m.name)
		m.expectAnswer(running, m.createCall(m.handle), m.bootstrapCall(m.handle))
		if !m.release(untilConfirmed) || !m.confirm() || !m.release(throughout) {
			return
		}
	}
	m.delete()
}
