package oci

import (
	"slices"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"
)

// maxListLag is how long an instance stays in memory while lists do not show it.
const maxListLag = 5 * time.Minute

// instanceMemory is what this worker has learnt of one instance.
type instanceMemory struct {
	// name is the machine among whose instances it is filed.
	name   string
	latest *instance
	seenAt time.Time

	addresses       addressSet
	addressesListed time.Time
	// addressesListedIn is the compartment that the instance was then taken to be in.
	addressesListedIn string
	// hasRun means that this worker has seen proof that the launch worked.
	hasRun bool
	// launch is looked up only for an instance that was terminated without a call to Delete.
	launch launchOutcome
	// While that outcome is pending, it is not read before nextLaunchRead. launchPause doubles with each read.
	nextLaunchRead time.Time
	launchPause    time.Duration
	// tagRefusedAt is when Delete first found the instance too busy to be tagged.
	tagRefusedAt time.Time
	// endedAt is when this worker saw the instance become terminated. dismissed means that its machine has since been
	// deleted, so the termination is no longer reported.
	endedAt   time.Time
	dismissed bool
	// released means that this worker has taken the marks off, so that an answer which shows them may be out of date.
	released bool
	// balancerWork is this worker's last work request for the instance's load balancer backend.
	balancerWork string
	// joinFailure has the errors of the last such work request that failed.
	joinFailure string
}

// machineMemory is what this worker has learnt of one name.
type machineMemory struct {
	instances []string
	// token is the first retry token that is not known to be spent.
	token int
	// blockedAt says for a token when it was first found to be bound to another launch.
	blockedAt map[int]time.Time
	usedAt    time.Time
}

// machine returns a name's memory. c.memoryMu is held.
func (c *compartment) machine(name string) *machineMemory {
	if c.machines[name] == nil {
		c.machines[name] = &machineMemory{}
	}
	c.machines[name].usedAt = c.Clock.Now()
	return c.machines[name]
}

func (c *compartment) withMachine(name string, use func(*machineMemory)) {
	c.memoryMu.Lock()
	defer c.memoryMu.Unlock()
	use(c.machine(name))
}

// with runs use on an instance's memory, and returns a copy of the result.
func (c *compartment) with(i *instance, use func(*instanceMemory)) instanceMemory {
	c.memoryMu.Lock()
	defer c.memoryMu.Unlock()
	memory := c.known[i.id]
	if memory == nil {
		memory = &instanceMemory{name: i.marks.Name, latest: i}
		c.known[i.id] = memory
		named := c.machine(i.marks.Name)
		named.instances = append(named.instances, i.id)
	}
	use(memory)
	return *memory
}

func (c *compartment) memoryOf(i *instance) instanceMemory {
	return c.with(i, func(*instanceMemory) {})
}

func (c *compartment) wasReleased(id string) bool {
	c.memoryMu.Lock()
	defer c.memoryMu.Unlock()
	return c.known[id] != nil && c.known[id].released
}

// remember caches an instance from a read that started at began, unless a later read is already cached.
func (c *compartment) remember(i *instance, began time.Time) {
	c.with(i, func(memory *instanceMemory) {
		memory.hasRun = memory.hasRun || i.showsItHasRun()
		if began.Before(memory.seenAt) {
			return
		}
		if i.terminated() && !memory.latest.terminated() {
			memory.endedAt = began
		}
		if i.hasLeft(memory.name) {
			c.rename(i, memory)
		}
		if i.adopted() && !i.isStill(memory.latest) {
			// The new plan may count other addresses.
			memory.addressesListed = time.Time{}
		}
		// A list may lag behind a direct read, so never replace a terminated instance with a live one.
		if i.terminated() || !memory.latest.terminated() {
			memory.latest = i
		}
		memory.seenAt = began
	})
}

// rename files an instance under the name with which it has been adopted. c.memoryMu is held.
func (c *compartment) rename(i *instance, memory *instanceMemory) {
	old := c.machine(memory.name)
	old.instances = slices.DeleteFunc(old.instances, func(id string) bool { return id == i.id })
	named := c.machine(i.marks.Name)
	named.instances = append(named.instances, i.id)
	memory.name = i.marks.Name
}

// learn decodes and caches the instance in a response. If the instance is changing state, it wakes the watch to poll
// sooner.
func (c *compartment) learn(raw core.Instance, etag *string, began time.Time) *instance {
	i := readInstance(raw, c.id)
	if i == nil {
		return nil
	}
	i.etag = etag
	c.remember(i, began)
	deleting := i.progress.Deleted && !i.terminated()
	if !i.steady() || deleting {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
	return i
}

// knownInstances returns the latest of each instance that was seen under a name.
func (c *compartment) knownInstances(name string) (instances []*instance) {
	c.memoryMu.Lock()
	defer c.memoryMu.Unlock()
	if named := c.machines[name]; named != nil {
		for _, id := range named.instances {
			instances = append(instances, c.known[id].latest)
		}
	}
	sortByAge(instances)
	return instances
}

// noteListed is called after a list that started at began. It drops the instances that have not been seen for
// maxListLag, and the names that have no instance and have been unused for an hour.
func (c *compartment) noteListed(began time.Time) {
	c.memoryMu.Lock()
	defer c.memoryMu.Unlock()
	if began.After(c.listedAt) {
		c.listedAt = began
	}
	for name, named := range c.machines {
		named.instances = slices.DeleteFunc(named.instances, func(id string) bool {
			stale := began.Sub(c.known[id].seenAt) > maxListLag
			if stale {
				delete(c.known, id)
			}
			return stale
		})
		if len(named.instances) == 0 && began.Sub(named.usedAt) > time.Hour {
			delete(c.machines, name)
		}
	}
}

// awaited reports whether a known instance that is changing state was missing from the list that started at began.
func (c *compartment) awaited(began time.Time) bool {
	c.memoryMu.Lock()
	defer c.memoryMu.Unlock()
	for _, memory := range c.known {
		if memory.seenAt.Before(began) && !memory.latest.steady() {
			return true
		}
	}
	return false
}
