package containers

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/cluster-api-lathe/lathe/internal/sim/guest"
)

const reportInterval = 500 * time.Millisecond

// agent stands in for VMware Tools and QEMU's guest agent. It reads a guest's name and addresses from its namespaces.
type agent struct {
	machine guest.Machine
	// latest holds the one report that the simulator has yet to get, so that a busy simulator delays no guest.
	latest    chan guest.Report
	delivered chan struct{}
}

func startAgent(machine guest.Machine) *agent {
	a := &agent{machine: machine, latest: make(chan guest.Report, 1), delivered: make(chan struct{})}
	go func() {
		defer close(a.delivered)
		for report := range a.latest {
			machine.OnReport(report)
		}
	}()
	return a
}

// stop returns once the simulator has had the last report.
func (a *agent) stop() {
	close(a.latest)
	<-a.delivered
}

// report is called by one goroutine at a time.
func (a *agent) report(report guest.Report) {
	if a.machine.OnReport == nil {
		return
	}
	select {
	case <-a.latest:
	default:
	}
	a.latest <- report
}

// watch reports each change in the guest whose first process is pid, from the time that it first has an address.
func (a *agent) watch(pid int) (stop func()) {
	if a.machine.OnReport == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		var last guest.Report
		wait.UntilWithContext(ctx, func(context.Context) {
			report, err := a.read(pid)
			// A guest that is ending cannot be read.
			if err != nil || reflect.DeepEqual(report, last) {
				return
			}
			if last.Links != nil || hasAddress(report) {
				last = report
				a.report(report)
			}
		}, reportInterval)
	}()
	return func() {
		cancel()
		<-done
	}
}

func hasAddress(report guest.Report) bool {
	isGlobal := func(address netip.Prefix) bool { return address.Addr().IsGlobalUnicast() }
	return slices.ContainsFunc(report.Links, func(link guest.Link) bool { return slices.ContainsFunc(link.Addresses, isGlobal) })
}

func (a *agent) read(pid int) (report guest.Report, err error) {
	err = inNamespaceOf(pid, "uts", func() (err error) {
		report.Hostname, err = os.Hostname()
		return err
	})
	if err != nil {
		return report, err
	}
	err = inNamespaceOf(pid, "net", func() (err error) {
		report.Links, err = a.readLinks()
		return err
	})
	return report, err
}

func (a *agent) readLinks() ([]guest.Link, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var links []guest.Link
	for _, one := range interfaces {
		if one.Flags&net.FlagLoopback != 0 {
			continue
		}
		addresses, err := one.Addrs()
		if err != nil {
			return nil, err
		}
		isThis := func(card guest.Card) bool { return slices.Equal(card.MAC, one.HardwareAddr) }
		link := guest.Link{Name: one.Name, MAC: one.HardwareAddr, Card: slices.IndexFunc(a.machine.Cards, isThis)}
		for _, address := range addresses {
			prefix, err := netip.ParsePrefix(address.String())
			if err != nil {
				return nil, err
			}
			link.Addresses = append(link.Addresses, prefix)
		}
		links = append(links, link)
	}
	return links, nil
}

func inNamespaceOf(pid int, kind string, work func() error) error {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
	if err != nil {
		return err
	}
	defer func() { _ = namespace.Close() }()
	return inNamespace(int(namespace.Fd()), kind, work)
}
