package vcenter

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// maxEvents is the most that vCenter returns for one query.
const maxEvents = 1000

func (v *VCenter) post(event types.BaseEvent, chain int32) {
	common := event.GetEvent()
	common.Key, common.ChainId, common.CreatedTime, common.UserName = int32(len(v.events)+1), chain, time.Now(), Username
	common.Datacenter = &types.DatacenterEventArgument{Datacenter: v.datacenter.Self}
	if common.Vm != nil {
		// An event about a VM is in that VM's datacenter.
		common.Datacenter.Datacenter = cmp.Or(v.datacenterOf(common.Vm.Vm), v.datacenter).Self
	}
	v.events = append(v.events, event)
}

// logRefusedLogin posts the event that the API reference gives to "a failed user logon": BadUsernameSessionEvent.
func (v *VCenter) logRefusedLogin(user string) {
	v.lastChain++
	event := &types.BadUsernameSessionEvent{}
	v.post(event, v.lastChain)
	event.UserName = user
	event.Datacenter = nil
}

func (a *api) LogUserEvent(_ *simulator.Context, req *types.LogUserEvent) soap.HasFault {
	a.v.lastChain++
	a.v.post(&types.GeneralUserEvent{
		GeneralEvent: types.GeneralEvent{Message: req.Msg},
		Entity:       &types.ManagedEntityEventArgument{Entity: req.Entity},
	}, a.v.lastChain)
	return &methods.LogUserEventBody{Res: &types.LogUserEventResponse{}}
}

func (a *api) QueryEvents(_ *simulator.Context, req *types.QueryEvents) soap.HasFault {
	if req.Filter.Entity != nil || req.Filter.UserName != nil || len(req.Filter.Category) > 0 {
		return refuse("this simulator filters events by chain, type and time only", &types.NotSupported{})
	}
	var events []types.BaseEvent
	for _, event := range slices.Backward(a.v.events) {
		if len(events) < maxEvents && fits(event, req.Filter) {
			events = append(events, event)
		}
	}
	return &methods.QueryEventsBody{Res: &types.QueryEventsResponse{Returnval: events}}
}

func fits(event types.BaseEvent, filter types.EventFilterSpec) bool {
	common := event.GetEvent()
	switch {
	case filter.EventChainId != 0 && filter.EventChainId != common.ChainId:
		return false
	case len(filter.EventTypeId) > 0 && !slices.Contains(filter.EventTypeId, reflect.TypeOf(event).Elem().Name()):
		return false
	case filter.Time == nil:
		return true
	}
	begin, end := filter.Time.BeginTime, filter.Time.EndTime
	return (begin == nil || !common.CreatedTime.Before(*begin)) && (end == nil || !common.CreatedTime.After(*end))
}
