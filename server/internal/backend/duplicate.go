package backend

// SameBuild reports whether two marks were written for one Create call.
func SameBuild(a, b Marks) bool {
	return a.Created.Equal(b.Created) && a.SpecHash == b.SpecHash && a.Owner == b.Owner && a.Tenant == b.Tenant
}

// IsDisposable reports whether a build that lost a race may be removed without a call to Delete. That is so until it
// has a provider ID, on which a caller may rely.
func (m Machine) IsDisposable() bool { return m.ProviderID == "" }

// RemovalStep returns the step that a duplicate leaves for its machine's next call.
func (m Machine) RemovalStep() Step {
	step := Step{State: StepDue, Reason: ReasonRemovingDuplicate, Message: "removing a duplicate that a racing Create has built"}
	switch {
	case !m.IsDisposable():
		return Step{}
	case m.Reason == ReasonRemoveFailed:
		return Step{State: StepFailed, Reason: ReasonRemoveFailed, Message: step.Message + ": " + m.Message}
	case m.Status == StatusDeleting:
		step.State = StepPolling
	case m.Step.Reason == ReasonCloning:
		step.State = StepWaiting
	}
	return step
}
