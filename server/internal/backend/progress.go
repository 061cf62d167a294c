package backend

// Progress is how far a machine has come. A backend stores it on the platform, in a form of its own.
type Progress struct {
	Phase Phase
	Check Check
}

// Phase is how far a machine is on the way from its creation to a confirmed bootstrap. Lathe never takes it
// back, but reverting the machine to a snapshot does.
type Phase int

const (
	// PhaseBuilding is a machine that is being built, and has no data.
	PhaseBuilding Phase = iota
	// PhaseBuildingWithData is a machine that is being built, and was given its data at creation.
	PhaseBuildingWithData
	// PhaseBuilt is a machine that needs only its data to start.
	PhaseBuilt
	// PhaseStarting is a machine that needs only to be switched on, or that the platform builds and starts in one go.
	PhaseStarting
	// PhaseStarted is a machine that has been switched on with its data. Lathe starts it only once.
	PhaseStarted
	// PhaseConfirmed is a machine for which Goal.Confirm was carried out.
	PhaseConfirmed
)

// HasData reports whether data was delivered. That stays true after the data is erased.
func (p Progress) HasData() bool { return p.Phase != PhaseBuilding && p.Phase != PhaseBuilt }

// Started reports whether the machine has been switched on with its data.
func (p Progress) Started() bool { return p.Phase == PhaseStarted || p.Phase == PhaseConfirmed }

// Confirmed reports whether bootstrap is known to have succeeded.
func (p Progress) Confirmed() bool { return p.Phase == PhaseConfirmed }

// Check is the state of a machine's bootstrap check, which a backend only stores. It is stored data.
type Check struct {
	Seconds int64 `json:"seconds"`
	// By is the deadline in Unix seconds, set once the machine is on.
	By int64 `json:"by,omitempty"`
	// Failure says why the check had not passed by the deadline, in at most 150 bytes of ASCII.
	Failure string `json:"failure,omitempty"`
}

// Goal is what a caller asks Advance to apply to a machine.
type Goal struct {
	// Data is delivered unless the machine already has some. It may be nil.
	Data *Data
	// Confirm records that bootstrap succeeded, and erases the data where the platform allows and the spec does
	// not keep it. Erasing leaves what userdata.Remainder returns.
	Confirm bool
	// Check, if not nil, replaces the machine's check.
	Check *Check
}

// Merge returns the progress to store once the goal's Confirm and Check are added to what is stored. They apply only
// to a machine that has been started. A backend whose write loses to another worker's reads and merges again.
func (g Goal) Merge(stored Progress) Progress {
	if !stored.Started() {
		return stored
	}
	merged := stored
	if g.Confirm {
		merged.Phase = PhaseConfirmed
	}
	if g.Check != nil {
		merged.Check = *g.Check
	}
	return merged
}

// Step is the next thing that Advance has to do. Waiting for bootstrap data or for the guest's address does not count
// as a step.
type Step struct {
	State StepState
	// Reason and Message are empty for a step that only waits for the machine. The machine's own Reason and Message
	// then explain the wait.
	Reason  Reason
	Message string
}

// StepState says when Advance should next be called.
type StepState int

const (
	// StepNone means that Advance has nothing left to do.
	StepNone StepState = iota
	// StepWaiting means that the platform is at work, and Watch reports when it is done.
	StepWaiting
	// StepPolling means that the platform is at work, and only another Advance finds out when it is done.
	StepPolling
	// StepDue means that Advance can act now.
	StepDue
	// StepFailed means that the last attempt failed, so the next should wait a while.
	StepFailed
)
