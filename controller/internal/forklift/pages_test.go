package forklift

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

type entry struct {
	ID         string
	IsTemplate bool
}

func entries(prefix string, count int, templates bool) []entry {
	all := make([]entry, count)
	for i := range all {
		all[i] = entry{fmt.Sprint(prefix, i), templates}
	}
	return all
}

// listFrom lists the VMs of a service that cuts each page from what now returns, as Forklift does.
func listFrom(t *testing.T, now func() []entry) ([]VM, error) {
	return listWith(t, func(w http.ResponseWriter, r *http.Request) {
		offset, _ := strconv.Atoi(r.FormValue("offset"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		all := now()
		page := slices.Clone(all[min(offset, len(all)):min(offset+limit, len(all))])
		assert.NoError(t, json.NewEncoder(w).Encode(slices.DeleteFunc(page, func(e entry) bool { return e.IsTemplate })))
	})
}

func listWith(t *testing.T, serve http.HandlerFunc) ([]VM, error) {
	service := httptest.NewServer(serve)
	defer service.Close()
	return Inventory{ctx: t.Context(), client: service.Client(), base: service.URL + "/"}.VMs("")
}

func TestAListingMissesNoVMThatStays(t *testing.T) {
	sizes := rapid.SampledFrom([]int{0, 1, overlap - 1, overlap, overlap + 1, pageSize, 3 * pageSize})
	rapid.Check(t, func(r *rapid.T) {
		all := slices.Concat(entries("a", sizes.Draw(r, "before"), false), entries("t", sizes.Draw(r, "templates"), true), entries("b", sizes.Draw(r, "after"), false))
		versions := [][]entry{all}
		for step := range rapid.IntRange(0, 6).Draw(r, "changes") {
			at := rapid.IntRange(0, len(all)).Draw(r, "at")
			end := min(at+sizes.Draw(r, "gone"), len(all))
			all = slices.Concat(all[:at], entries(fmt.Sprint("new", step, "-"), sizes.Draw(r, "new"), false), all[end:])
			versions = append(versions, all)
		}

		requests := 0
		vms, err := listFrom(t, func() []entry {
			requests++
			return versions[min(requests, len(versions))-1]
		})
		require.NoError(r, err)
		listed := map[string]int{}
		for _, vm := range vms {
			listed[vm.ID]++
		}
		require.Len(r, listed, len(vms), "no VM is there twice")
		for _, e := range all {
			if !e.IsTemplate && e.ID[0] != 'n' && listed[e.ID] == 0 {
				r.Fatalf("%s is missing", e.ID)
			}
		}
	})
}

func TestAListingHasALimit(t *testing.T) {
	all := entries("vm-", maxItems+1, false)
	_, err := listFrom(t, func() []entry { return all })
	require.ErrorContains(t, err, "limit of 50000")
	vms, err := listFrom(t, func() []entry { return all[1:] })
	require.NoError(t, err)
	assert.Len(t, vms, maxItems)
}

func TestAnAnswerThatIsNoWholeListIsAnError(t *testing.T) {
	for _, answer := range []string{"", "{}", `[{"id": "a"}`, `[{"id": "a"},`, "[1]"} {
		_, err := listWith(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, answer) })
		assert.ErrorContains(t, err, "reading the inventory's answer", answer)
	}
}

func TestAServiceThatIgnoresPagingIsListedOnce(t *testing.T) {
	vms, err := listWith(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `[{"id": "a"}]`) })
	require.NoError(t, err)
	assert.Len(t, vms, 1)
}
