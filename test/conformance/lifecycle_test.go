package conformance

import (
	"net/netip"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var lifecycleCases = []testCase{
	{"lifecycle/create_run_delete", anySite, createRunDelete},
	{"lifecycle/held_machine", anySite, heldMachine},
	{"lifecycle/following_next_is_enough", anySite, followingNext},
	{"lifecycle/name_can_be_used_again", anySite, nameUsedAgain},
	{"lifecycle/handle_of_another_name", anySite, wrongHandle},
	{"lifecycle/first_data_arrives_and_stays", simulator, firstDataStays},
	{"lifecycle/node_joined_erases_data", simulator, nodeJoined},
	{"lifecycle/stopped_machine_stays_off", simulator, stoppedMachine},
}

func createRunDelete(e *env) {
	ref := e.ref("a")
	created := e.create(e.request(ref))
	assert.Contains(e, []lathev1.MachineState{provisioning, running}, created.GetMachine().GetState())

	// Create has the data, so Get alone must see the machine start.
	machine := e.await(ref, running).GetMachine()
	assert.Equal(e, e.site, machine.GetRef().GetSite())
	assert.Equal(e, e.owner, machine.GetRef().GetOwner())
	assert.Equal(e, e.findSite(e.site).GetBackend(), machine.GetLocation().GetBackend())
	assert.NotEmpty(e, machine.GetLocation().GetId())
	assert.NotEmpty(e, machine.GetProviderId())
	assert.Regexp(e, "^[A-Z_]+$", machine.GetReason())
	assert.Empty(e, machine.GetDuplicates())
	assert.NotEmpty(e, addressesOf(e, machine), "a running machine has an address")

	machine = e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, Handle: created.GetHandle()})
	assert.Nil(e, machine.GetNext(), "nothing is left to do")
	assert.False(e, machine.GetBootstrap().GetConfirmed())

	e.deleteUntilGone(&lathev1.DeleteMachineRequest{Ref: ref, Handle: created.GetHandle()})
	e.requireAbsent(ref)
	_, err := e.get(ref, created.GetHandle())
	e.refused(err, "MACHINE_NOT_FOUND")
}

func addressesOf(e *env, machine *lathev1.Machine) []netip.Addr {
	var addresses []netip.Addr
	for _, address := range machine.GetAddresses() {
		if address.GetType() == lathev1.AddressType_ADDRESS_TYPE_INTERNAL_IP {
			parsed, err := netip.ParseAddr(address.GetAddress())
			require.NoError(e, err)
			addresses = append(addresses, parsed)
		}
	}
	return addresses
}

// earliestRequest asks for a held machine, where the backend has them.
func (e *env) earliestRequest(ref *lathev1.Ref) *lathev1.CreateMachineRequest {
	request := e.request(ref)
	if e.can.GetHeldMachines() {
		request.Bootstrap = nil
	}
	return request
}

func heldMachine(e *env) {
	ref := e.ref("a")
	request := &lathev1.CreateMachineRequest{Ref: ref, Spec: e.spec}
	if !e.can.GetHeldMachines() {
		_, err := e.api.Create(e.ctx, request)
		e.refused(err, "BOOTSTRAP_DATA_REQUIRED")
		e.requireAbsent(ref)
		return
	}
	e.create(request)
	machine := e.await(ref, held).GetMachine()
	assert.Equal(e, waiting, machine.GetBootstrap().GetState())
	assert.Equal(e, lathev1.Call_CALL_BOOTSTRAP, machine.GetNext().GetCall())

	// A node cannot have joined from a machine that never ran.
	answer, err := e.api.Bootstrap(e.ctx, &lathev1.BootstrapMachineRequest{Ref: ref, NodeJoined: true})
	require.NoError(e, err)
	assert.Equal(e, held, answer.GetMachine().GetState())
	assert.False(e, answer.GetMachine().GetBootstrap().GetConfirmed())
	if e.platform != nil {
		assert.False(e, e.only(ref).On)
		assert.Empty(e, e.only(ref).Data)
	}

	started := e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, Bootstrap: asBytes(e.data)})
	assert.Equal(e, machine.GetProviderId(), started.GetProviderId())
	if e.platform != nil {
		assert.Equal(e, e.data, e.only(ref).Data)
	}
}

// followingNext makes only the calls that reports ask for, and checks the order of those reports.
func followingNext(e *env) {
	ref := e.ref("a")
	created := e.create(e.earliestRequest(ref))
	machine, handle := created.GetMachine(), created.GetHandle()
	e.until("a report with no next call", func() string {
		var answer interface {
			GetMachine() *lathev1.Machine
			GetHandle() string
		}
		var err error
		if machine.GetNext().GetCall() == lathev1.Call_CALL_BOOTSTRAP {
			answer, err = e.api.Bootstrap(e.ctx, &lathev1.BootstrapMachineRequest{Ref: ref, Handle: handle, Bootstrap: asBytes(e.data)})
		} else {
			answer, err = e.get(ref, handle)
		}
		if err != nil {
			return e.waitable(err)
		}
		// A worker's cache may answer with an older report, which callers drop.
		if !older(answer.GetMachine(), machine) {
			machine, handle = answer.GetMachine(), answer.GetHandle()
		}
		return wait.Unless(machine.GetNext() == nil, machine)
	})
	assert.Equal(e, running, machine.GetState())
	assert.Equal(e, succeeded, machine.GetBootstrap().GetState())
	assert.True(e, older(created.GetMachine(), machine), "first %v\nlast %v", created.GetMachine(), machine)
}

// older is the API's rule for ordering two reports.
func older(a, b *lathev1.Machine) bool {
	if order := a.GetCreatedAt().AsTime().Compare(b.GetCreatedAt().AsTime()); order != 0 {
		return order < 0
	}
	if a.GetStage() != b.GetStage() {
		return a.GetStage() < b.GetStage()
	}
	return a.GetObservedAt().AsTime().Before(b.GetObservedAt().AsTime())
}

func nameUsedAgain(e *env) {
	ref := e.ref("a")
	first := e.run(ref).GetMachine()
	e.delete(ref)
	again := e.create(e.request(ref)).GetMachine()
	assert.True(e, older(first, again), "first %v\nagain %v", first, again)
	second := e.await(ref, running).GetMachine()
	assert.True(e, second.GetCreatedAt().AsTime().After(first.GetCreatedAt().AsTime()))
}

func wrongHandle(e *env) {
	a, b := e.ref("a"), e.ref("b")
	handle := e.run(a).GetHandle()
	for _, bad := range []string{handle, "not a handle", handle[:len(handle)/2]} {
		e.allRefused(e.everyCall(b, bad), "INVALID_HANDLE")
	}
	e.requireAbsent(b)
	e.await(a, running)
}

func firstDataStays(e *env) {
	for suffix, data := range map[string]*lathev1.BootstrapData{
		"text":     {Content: &lathev1.BootstrapData_Text{Text: "## template: jinja\r\n#cloud-config\n# é {{ x }} <&> %s \t\n\n"}},
		"base64":   {Content: &lathev1.BootstrapData_Text{Text: "I2Nsb3VkLWNvbmZpZwo="}},
		"ignition": {Content: &lathev1.BootstrapData_Text{Text: ` {"ignition": {"version": "3.4.0"}}` + "\n"}},
		"binary":   {Content: &lathev1.BootstrapData_Data{Data: []byte{0, 0xff, 0xfe, '\r', '\n', 0}}, Format: "Opaque"},
	} {
		ref := e.ref(suffix)
		want := slices.Concat([]byte(data.GetText()), data.GetData())
		e.create(&lathev1.CreateMachineRequest{Ref: ref, Spec: e.spec, Bootstrap: data})

		// Other data is no mismatch, and changes nothing.
		e.create(e.request(ref))
		e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, Bootstrap: asBytes(e.data)})
		assert.Equal(e, want, e.only(ref).Data, suffix)
	}
}

func nodeJoined(e *env) {
	ref := e.ref("a")
	e.create(e.request(ref))
	before := e.finish(&lathev1.BootstrapMachineRequest{Ref: ref})
	require.Equal(e, e.data, e.only(ref).Data, "the data stays until the node has joined")

	var after *lathev1.Machine
	e.until("confirmation", func() string {
		after = e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, NodeJoined: true})
		return wait.Unless(after.GetBootstrap().GetConfirmed(), after)
	})
	assert.Greater(e, after.GetStage(), before.GetStage())

	// Late repeats, on any worker, must not bring the data back.
	e.api = e.startWorker()
	e.create(e.request(ref))
	late := e.finish(&lathev1.BootstrapMachineRequest{Ref: ref, Bootstrap: asBytes(e.data)})
	assert.True(e, late.GetBootstrap().GetConfirmed())
	if e.can.GetErasesBootstrapData() {
		assert.Empty(e, e.only(ref).Data)
	} else {
		assert.Equal(e, e.data, e.only(ref).Data)
	}
}

func stoppedMachine(e *env) {
	ref := e.ref("a")
	e.create(e.request(ref))
	e.finish(&lathev1.BootstrapMachineRequest{Ref: ref})
	e.platform.PowerOff(ref.GetName())
	e.await(ref, stopped)

	e.create(e.request(ref))
	_, err := e.api.Bootstrap(e.ctx, &lathev1.BootstrapMachineRequest{Ref: ref, Bootstrap: asBytes(e.data)})
	require.NoError(e, err)
	assert.False(e, e.only(ref).On, "Lathe starts a machine only once")
}
