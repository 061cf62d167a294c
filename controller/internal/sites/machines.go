package sites

import lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"

// Machines returns the latest report on each machine of each live stream. Two streams can show the same machine.
func (h *Hub) Machines() []*lathev1.Machine {
	h.mu.Lock()
	defer h.mu.Unlock()
	var machines []*lathev1.Machine
	for _, s := range h.streams {
		if !s.live {
			continue
		}
		for _, report := range s.reports {
			machines = append(machines, report.Machine)
		}
	}
	return machines
}
