package backend

import lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"

// State is where a machine is in its life, as the API reports it. No backend sets it: the worker derives it.
type State = lathev1.MachineState

// The machine states, under shorter names.
const (
	Provisioning = lathev1.MachineState_MACHINE_STATE_PROVISIONING
	Held         = lathev1.MachineState_MACHINE_STATE_HELD
	Running      = lathev1.MachineState_MACHINE_STATE_RUNNING
	Stopped      = lathev1.MachineState_MACHINE_STATE_STOPPED
	Failed       = lathev1.MachineState_MACHINE_STATE_FAILED
	Deleting     = lathev1.MachineState_MACHINE_STATE_DELETING
)
