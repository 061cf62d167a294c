package conformance

import (
	"net/netip"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

// Every case is also held to promises 6 and 7, by inspectCall and startWorker.
var errorCases = []testCase{
	{"6_errors/every_bad_field_is_named", anySite, badFields},
	{"6_errors/unknown_site", anySite, unknownSite},
	{"6_errors/what_the_platform_lacks", simulator, platformLacks},
}

var secretCases = []testCase{
	{"7_secrets/refused_data_is_not_quoted", anySite, refusedData},
	{"7_secrets/logs_and_metrics", simulator, logsAndMetrics},
}

var fieldCases = []testCase{
	{"8_no_ignored_field/unknown_fields", anySite, unknownFields},
	{"8_no_ignored_field/static_addresses", simulator, staticAddresses},
	{"8_no_ignored_field/role_and_failure_domain", simulator, roleAndFailureDomain},
}

func badFields(e *env) {
	request := e.request(&lathev1.Ref{Site: e.site, Name: "Not_A_Label", Owner: "two words"})
	request.Spec.Role = "Boss"
	_, err := e.api.Create(e.ctx, request)
	assert.Zero(e, e.refused(err, "INVALID_REQUEST", "ref.name", "ref.owner", "spec.role").retry)

	_, err = e.api.Create(e.ctx, &lathev1.CreateMachineRequest{})
	e.refused(err, "INVALID_REQUEST", "ref", "spec")
	_, err = e.get(&lathev1.Ref{Name: e.owner}, "")
	e.refused(err, "INVALID_REQUEST", "ref.site")
}

func unknownSite(e *env) {
	e.allRefused(e.everyCall(&lathev1.Ref{Site: e.owner, Name: e.owner}, ""), "SITE_UNKNOWN")
	events, err := e.api.Watch(e.ctx, &lathev1.WatchMachinesRequest{Ref: &lathev1.Selector{Site: e.owner}})
	require.NoError(e, err)
	_, err = events.Recv()
	e.refused(err, "SITE_UNKNOWN")
	e.inspectError("Watch", err)
}

func platformLacks(e *env) {
	request := e.request(e.ref("a"))
	request.Spec = e.fixture.BadSpec
	_, err := e.api.Create(e.ctx, request)
	e.refused(err, "INVALID_SPEC", e.fixture.BadField)
	assert.ErrorContains(e, err, e.fixture.BadValue)
	assert.Empty(e, e.platform.Leftovers())
	e.run(request.GetRef())
}

func refusedData(e *env) {
	request := e.request(e.ref("a"))
	request.Bootstrap = asBytes(slices.Concat(e.data, make([]byte, 512<<10)))
	_, err := e.api.Create(e.ctx, request)
	e.refused(err, "INVALID_REQUEST", "bootstrap.data")

	request.Bootstrap = asBytes(e.data)
	request.Bootstrap.Format = "Nonsense"
	_, err = e.api.Create(e.ctx, request)
	e.refused(err, "INVALID_REQUEST", "bootstrap.format")
	e.requireAbsent(request.GetRef())
}

func logsAndMetrics(e *env) {
	require.NotEmpty(e, e.fixture.Secrets)
	ref := e.ref("a")
	e.run(ref)
	e.awaitList(e.mine(), ref)
	e.watch(e.mine())
	_, err := e.api.Create(e.ctx, e.otherSpec(ref))
	e.refused(err, "SPEC_MISMATCH")
	inline := e.request(&lathev1.Ref{Name: ref.GetName()})
	inline.InlineSite = e.fixture.Site
	_, err = e.api.Create(e.ctx, inline)
	e.refused(err, "INLINE_SITE_NOT_ALLOWED")
	e.undo(e.platform.Outage())
	_, err = e.api.Create(e.ctx, e.request(e.ref("b")))
	e.refused(err, "SITE_UNREACHABLE")

	metrics := e.metrics()

	// There was something to search.
	require.Contains(e, metrics, `"Create"`)
	require.Contains(e, e.api.log.String(), "Create")
	e.inspectText("the metrics", metrics)
	e.inspectText("the worker's log", e.api.log.String())
}

func unknownFields(e *env) {
	// A field from a later release, as an older worker receives it.
	addField := func(message proto.Message) {
		field := protowire.AppendTag(nil, 9999, protowire.VarintType)
		message.ProtoReflect().SetUnknown(protowire.AppendVarint(field, 1))
	}
	ref := e.ref("a")
	for where, part := range map[string]func(*lathev1.CreateMachineRequest) proto.Message{
		"the request": func(r *lathev1.CreateMachineRequest) proto.Message { return r },
		"ref":         func(r *lathev1.CreateMachineRequest) proto.Message { return r.GetRef() },
		"spec":        func(r *lathev1.CreateMachineRequest) proto.Message { return r.GetSpec() },
		"bootstrap":   func(r *lathev1.CreateMachineRequest) proto.Message { return r.GetBootstrap() },
		"the backend's block": func(r *lathev1.CreateMachineRequest) proto.Message {
			spec := r.GetSpec().ProtoReflect()
			return spec.Mutable(spec.WhichOneof(spec.Descriptor().Oneofs().ByName("backend"))).Message().Interface()
		},
	} {
		request := proto.CloneOf(e.request(ref))
		addField(part(request))
		_, err := e.api.Create(e.ctx, request)
		assert.Equal(e, "INVALID_REQUEST", detailsOf(err).reason, "an unknown field in %s", where)
		assert.ErrorContains(e, err, "9999", where)
	}
	remove := &lathev1.DeleteMachineRequest{Ref: ref}
	addField(remove)
	_, err := e.api.Delete(e.ctx, remove)
	e.refused(err, "INVALID_REQUEST")
	e.requireAbsent(ref)
}

func staticAddresses(e *env) {
	request := func(name string, position int32) *lathev1.CreateMachineRequest {
		request := e.request(e.ref(name))
		request.Spec = changed(e.fixture.StaticSpec, func(spec *lathev1.MachineSpec) {
			spec.StaticAddresses = []*lathev1.StaticAddress{{Interface: position, Address: e.fixture.StaticAddress}}
		})
		return request
	}
	if !e.can.GetStaticAddresses() {
		_, err := e.api.Create(e.ctx, request("a", 0))
		e.refused(err, "INVALID_SPEC", "spec.static_addresses")
		return
	}
	_, err := e.api.Create(e.ctx, request("a", 9))
	e.refused(err, "INVALID_SPEC", "spec.static_addresses[0].interface")

	// The second machine replaces the first.
	for _, name := range []string{"a", "b"} {
		wanted := request(name, 0)
		e.create(wanted)
		machine := e.await(wanted.GetRef(), running).GetMachine()
		assert.Contains(e, addressesOf(e, machine), netip.MustParsePrefix(e.fixture.StaticAddress).Addr())
		e.create(wanted)
		e.delete(wanted.GetRef())
	}
}

func roleAndFailureDomain(e *env) {
	request := e.request(e.ref("role"))
	request.Spec.Role = "ControlPlane"
	e.create(request)
	assert.Equal(e, "ControlPlane", e.await(request.GetRef(), running).GetMachine().GetRole())

	// A domain is refused or reported, never dropped.
	request = e.request(e.ref("domain"))
	request.Spec.FailureDomain = "no-such-domain"
	if answer, err := e.api.Create(e.ctx, request); err != nil {
		e.refused(err, "INVALID_SPEC", "spec.failure_domain")
	} else {
		assert.Equal(e, "no-such-domain", answer.GetMachine().GetFailureDomain())
	}
}
