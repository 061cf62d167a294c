package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// plot is what a caller and the administrator do with a name, and is part of that name.
type plot string

const (
	plain plot = "plain"
	// held has the machine built first, and bootstrapped later.
	held plot = "held"
	// raced sends its Create to three workers at once.
	raced plot = "raced"
	// scattered is raced with another folder in each Create.
	scattered plot = "scattered"
	// abandoned gives up on a Create that is on its way, and deletes.
	abandoned plot = "abandoned"
	// reborn makes the machine again as soon as it is gone, and then calls with each handle of the first. In the end it
	// deletes the second as if its Create had gone unanswered.
	reborn plot = "reborn"
	// envied has another owner try to delete the machine, and the foreign one.
	envied plot = "envied"
	// managed goes through Cluster API and the controller.
	managed plot = "managed"
	// switchedOff is managed with the machine switched off on its platform, so that the controller starts it again.
	switchedOff plot = "managed-off"
	// operated has the machine rebooted, stopped and started through three workers at once, and reads its console and the
	// site's inventory.
	operated plot = "operated"
	// handedOver has the machine released, and adopted by another owner through three workers at once.
	handedOver plot = "handed-over"
	// adopted has a machine that Lathe did not make adopted through three workers at once.
	adopted plot = "adopted"

	// cloned has a clone and a restore made beside the machine, and then deletes the machine and makes it again.
	cloned plot = "cloned"
	// restored has the machine replaced by a restore, and then deletes it.
	restored plot = "restored"
	// unstamped has a restore made under another name of a machine without a stamp, as an earlier release's is.
	unstamped plot = "unstamped"
	// twinned is unstamped with the restore under the same name, so that only the handle tells the two apart.
	twinned plot = "twinned"
	// moved has the machine renamed, and moved to another folder or compartment.
	moved plot = "moved"
	// remarked has the machine's marks rewritten to another owner for a while.
	remarked plot = "remarked"
	// unmarked has the machine's marks removed for a while.
	unmarked plot = "unmarked"
	// templated has the machine marked as a template for a while.
	templated plot = "templated"
	// cleared has the running machine's progress cleared, and then sends other bootstrap data.
	cleared plot = "cleared"

	// clustered makes a cluster with two control-plane machines.
	clustered plot = "clustered"
	// clusterReborn is reborn for a cluster.
	clusterReborn plot = "c-reborn"
	// clusterUnmarked is unmarked for a cluster's Service or VCN.
	clusterUnmarked plot = "c-unmarked"
	// clusterCloned has a copy made of a cluster's VCN.
	clusterCloned plot = "c-cloned"

	// planned has a LatheClusterPlan built, edited and deleted. The edit scales one group and rolls another.
	planned plot = "planned"
	// replanned is planned with one edit for the scale, and then one for the roll.
	replanned plot = "replanned"
	// importedCold and importedWarm have a VM imported from vCenter into KubeVirt.
	importedCold plot = "cold-import"
	importedWarm plot = "warm-import"
)

// plots has those that a run repeats. The others are in longStories and releasePlots.
var plots = []plot{
	raced, scattered, abandoned, envied, switchedOff, operated, handedOver, adopted, held, reborn, cloned, restored, unstamped, twinned,
	moved, remarked, unmarked, templated, cleared, clustered, clusterReborn, clusterUnmarked, clusterCloned, plain,
}

// onlyOn has the platforms of the plots that not all of them allow.
var onlyOn = map[plot][]string{
	scattered:       {"vsphere"},
	twinned:         {"vsphere"},
	templated:       {"vsphere"},
	moved:           {"oci", "vsphere"},
	clusterUnmarked: {"kubevirt", "oci"},
	clusterCloned:   {"oci"},
}

func (p plot) suits(where *platform) bool {
	return onlyOn[p] == nil || slices.Contains(onlyOn[p], where.name)
}

func (p plot) isRace() bool { return p == raced || p == scattered }

func (p plot) isPlan() bool { return p == planned || p == replanned }

// story is one plot on one platform.
type story struct {
	*run
	platform *platform
	plot     plot
	name     string
}

func (r *run) newStory(where *platform, what plot, number int) story {
	return story{run: r, platform: where, plot: what, name: fmt.Sprintf("%s-%s-%d", r.name, what, number)}
}

// lives counts the machines that the story makes and deletes. Those of plans and imports have counts of their own.
func (s story) lives() int {
	switch {
	case s.plot == reborn, s.plot == cloned, s.plot == clustered, s.plot == clusterReborn && s.platform.rulesOnly:
		return 2
	case s.plot == clusterReborn, s.plot == clusterUnmarked, s.plot == clusterCloned:
		return 0
	case s.plot.isPlan(), s.plot == importedCold, s.plot == importedWarm:
		return 0
	}
	return 1
}

// plan has every plot on each platform in turn, shuffled.
func (r *run) plan(random *rand.Rand, lives int) (stories []story) {
	// KubeVirt has fewer, since its API server would otherwise take most of the time.
	turns := append(slices.Clone(r.platforms), r.platforms[1:]...)
	for i := 0; lives > 0; i++ {
		s := r.newStory(turns[i/len(plots)%len(turns)], plots[i%len(plots)], i)
		if !s.plot.suits(s.platform) {
			continue
		}
		if s.lives() > lives {
			s = r.newStory(s.platform, plain, i)
		}
		stories = append(stories, s)
		lives -= s.lives()
	}
	random.Shuffle(len(stories), func(i, j int) { stories[i], stories[j] = stories[j], stories[i] })
	return stories
}

// longStories returns a run's plans and imports. A short run has one of each, and the seed chooses the plan's platform.
func (r *run) longStories(lives int) []story {
	if !r.collectsGarbage {
		return nil
	}
	kubevirt := r.platforms[slices.IndexFunc(r.platforms, func(p *platform) bool { return p.name == "kubevirt" })]
	inTurn := func(i int) *platform { return r.platforms[(r.seed+uint64(i))%uint64(len(r.platforms))] }
	stories := []story{r.newStory(inTurn(0), planned, 0), r.newStory(kubevirt, importedWarm, 0)}
	if lives > 2*shortRun {
		stories = append(stories, r.newStory(inTurn(1), replanned, 1), r.newStory(kubevirt, importedCold, 0))
	}
	return stories
}

// withLongStories spreads the long stories over the first third of the others, so that they end at about the same time.
func withLongStories(stories, long []story) []story {
	gap := len(stories) / 3 / max(len(long), 1)
	for i, s := range long {
		stories = slices.Insert(stories, i*gap, s)
	}
	return stories
}

func TestShortRunHasEveryPlotOnEveryPlatform(t *testing.T) {
	r := &run{platforms: []*platform{{name: "kubevirt"}, {name: "oci"}, {name: "vsphere", rulesOnly: true}}}
	stories := r.plan(rand.New(rand.NewPCG(1, 0)), shortRun)
	for _, where := range r.platforms {
		for _, what := range plots {
			planned := slices.ContainsFunc(stories, func(s story) bool { return s.platform == where && s.plot == what })
			assert.Equal(t, what.suits(where), planned, "%s on %s", what, where.name)
		}
	}
}
