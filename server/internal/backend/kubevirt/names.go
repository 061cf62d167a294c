package kubevirt

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// stateLabel is how KubeVirt finds the claim with a VM's TPM and EFI state, and starts that claim's name. The rest of
// the name can be guessed, even before the VM exists.
const stateLabel = "persistent-state-for"

const uidPattern = `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`

var (
	// wordInText matches what could be an object's name, with the namespace before it if there is one.
	wordInText = regexp.MustCompile(`(?:([-a-z0-9]+)/)?([-a-z0-9]+)`)
	// generatedName matches the names that nameFor gives data volumes and Secrets, and those that CDI derives from
	// them. The last form is a Secret's name that was too long to keep the word "bootstrap".
	generatedName = regexp.MustCompile(`-[a-z2-7]{8}\d+(-|$)|-bootstrap-[a-z2-7]{8}$|^.{45,}-[a-z2-7]{8}$`)
	// internalName matches the claims and snapshots in which KubeVirt and CDI keep a VM's state, or a disk that is being
	// filled or cloned. They may lack Lathe's marks.
	internalName = regexp.MustCompile(`^(` + stateLabel + `-|(prime|tmp-pvc|tmp-source-pvc|tmp-snapshot|volume-[a-z]+-source)-` + uidPattern + `)`)
)

// findNames collects whatever looks like the name of a machine's part from every text of an object. That covers the
// fields and annotations that Lathe does not know.
func (w *templateWalk) findNames(object tree) {
	namespace := cmp.Or(object.text("namespace"), w.req.Scope)
	for _, key := range slices.Sorted(maps.Keys(object.fields)) {
		if key == "labels" || key == "annotations" {
			for _, name := range slices.Sorted(maps.Keys(object.at(key).fields)) {
				w.findNamesIn(w.req.Scope, text{value: object.at(key).text(name), path: fmt.Sprintf("%s[%q]", object.pathTo(key), name)})
			}
			continue
		}
		for _, value := range object.texts(key) {
			w.findNamesIn(namespace, value)
		}
		for _, inner := range object.objects(key) {
			w.findNames(inner)
		}
	}
}

func (w *templateWalk) findNamesIn(namespace string, value text) {
	add := func(namespace, name string) {
		mayBePart := generatedName.MatchString(name) || internalName.MatchString(name)
		if mayBePart && !strings.Contains(name, w.suffix) {
			w.references = append(w.references, reference{kinds: partKinds, namespace: namespace, text: text{value: name, path: value.path}})
		}
	}
	for _, match := range wordInText.FindAllStringSubmatch(value.value, -1) {
		before, name := match[1], match[2]
		add(namespace, name)
		if before != "" {
			// The word before a slash may be a namespace, or a directory in a path.
			add(before, name)
			add(namespace, before)
		}
	}
}
