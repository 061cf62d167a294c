package convert

import (
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// maxPatchNodes bounds the work on such patches. A template counts once for each patch that is tried on it.
const maxPatchNodes = 100_000

// outcome is the result of converting a copy of a template.
type outcome struct {
	Result
	object *yaml.Node
	// sites has the settings of the named sites, which are not in the object.
	sites []string
}

// patchTrial has one template converted as it is, with a patch applied, and without the field that the patch sets.
type patchTrial struct {
	template               *object
	before, after, without outcome
}

// rewriteByComparison converts a patch whose value Lathe does not take as it is, such as a block that it lays out
// differently. It converts each template with and without the patch, and returns patches that make the same difference.
func (cv *converter) rewriteByComparison(templates []*object, change field) ([]*yaml.Node, error) {
	old := parsePointer(change.at("path").peek())
	value, err := cv.readValue(change)
	if err != nil {
		return nil, err
	}
	var trials []patchTrial
	for _, template := range templates {
		trial, err := cv.tryPatch(template, old, value)
		if err != nil {
			return nil, err
		}
		trials = append(trials, trial)
	}
	var patches []*yaml.Node
	if old.appends() {
		patches, err = appendingPatches(trials, old, value)
	} else {
		patches, err = replacingPatches(trials, old, value)
	}
	if err != nil {
		return nil, err
	}
	for _, note := range newMessages(trials[0].before.Notes, trials[0].after.Notes) {
		change.addNote("%s: %s", note.Path, value.actions.Replace(note.Text))
	}
	return patches, nil
}

func (cv *converter) tryPatch(template *object, old pointer, value patchValue) (patchTrial, error) {
	if cv.patchWork.Add(template.root.node) != nil {
		return patchTrial{}, errTooManyPatches
	}
	t := patchTrial{template: template}
	t.before, _ = cv.convertCopy(template, nil, nil)
	t.without, _ = cv.convertCopy(template, old, nil)
	var applied bool
	t.after, applied = cv.convertCopy(template, old, value.node)
	if !applied {
		return t, errors.New("it changes an item of a list, or a field that the template does not have")
	}
	if lost := newMessages(t.before.Losses, t.after.Losses); len(lost) > 0 {
		lost[0].Object = ""
		return t, errors.New(value.actions.Replace(lost[0].String()))
	}
	if !slices.Equal(t.before.sites, t.after.sites) {
		return t, errors.New("it changes a site in the workers' config")
	}
	return t, nil
}

// convertCopy converts a copy of a template with a value set at a pointer, unless that is nil. It reports whether the value
// could be set.
func (cv *converter) convertCopy(template *object, at pointer, value *yaml.Node) (outcome, bool) {
	trial, copied := cv.newTrial(template)
	if value != nil {
		value = expand(value, false)
	}
	applied := at == nil || at.set(copied.root.node, value)
	copied.output = trial.convert(copied).object
	trial.reportLeftovers(copied)
	result := outcome{Result: trial.Result, object: copied.output}
	for _, named := range trial.sites {
		result.sites = append(result.sites, named.settings)
	}
	return result, applied
}

func newMessages(before, after []Message) (added []Message) {
	known := map[Message]bool{}
	for _, message := range before {
		known[message] = true
	}
	return slices.DeleteFunc(slices.Clone(after), func(message Message) bool { return known[message] })
}

// differences returns the pointers at or below p that the patch decides. A list counts as one value.
func (t patchTrial) differences(p pointer, others ...outcome) (found []pointer) {
	after := p.get(t.after.object)
	differs := func(other outcome) bool { return !sameValue(after, p.get(other.object)) }
	if !slices.ContainsFunc(others, differs) {
		return nil
	}
	// A mapping that may be there already is changed key by key, so that what else it has stays.
	mayExist := p.get(t.before.object) != nil || t.template.isWritten(p)
	if after == nil || after.Kind != yaml.MappingNode || !mayExist {
		return []pointer{p}
	}
	seen := map[string]bool{}
	for _, side := range append([]outcome{t.after}, others...) {
		for _, entry := range (field{node: p.get(side.object)}).entries() {
			if key := entry.key.Value; !seen[key] {
				seen[key] = true
				found = append(found, t.differences(p.child(key), others...)...)
			}
		}
	}
	return found
}

func sameValue(a, b *yaml.Node) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Kind == b.Kind && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, sameValue)
}

var (
	errDependsOnTemplate = errors.New("its result in Lathe differs between the templates that it selects")
	errTooManyPatches    = errors.New("the input has too many such patches")
)

// replacingPatches returns the patches for one that adds, replaces or removes a field.
func replacingPatches(trials []patchTrial, old pointer, value patchValue) ([]*yaml.Node, error) {
	targets := decidedBy(trials, old)
	for _, target := range targets {
		if err := checkTarget(trials, old, target, value); err != nil {
			return nil, err
		}
	}
	if err := checkActions(trials[0], targets, value); err != nil {
		return nil, err
	}
	var patches []*yaml.Node
	for _, target := range targets {
		patches = append(patches, patchesFor(trials, old, target, value)...)
	}
	return patches, nil
}

// decidedBy returns the pointers in Lathe's templates that a patch of old decides. None is below another.
func decidedBy(trials []patchTrial, old pointer) (targets []pointer) {
	var all []pointer
	for _, t := range trials {
		all = append(all, t.differences(pointer{"spec"}, t.before, t.without)...)
		// The patch also undoes what earlier ones set inside its field.
		for _, earlier := range t.template.writes {
			if old.contains(earlier.old) {
				all = append(all, earlier.target.upToList())
			}
		}
	}
	for _, p := range all {
		if !slices.ContainsFunc(targets, func(known pointer) bool { return known.contains(p) }) {
			targets = append(slices.DeleteFunc(targets, p.contains), p)
		}
	}
	return targets
}

// checkTarget returns why a fixed value at target would not do what the patch of old did.
func checkTarget(trials []patchTrial, old, target pointer, value patchValue) error {
	wanted := target.get(trials[0].after.object)
	if value.hasAction(target.String()) {
		return errors.New("its template makes a key")
	}
	if wanted != nil && len(pointersTo(field{node: wanted}, placeholder)) > 0 {
		return errors.New("its result in Lathe depends on another patch")
	}
	for _, t := range trials {
		if !sameValue(wanted, target.get(t.after.object)) {
			return errDependsOnTemplate
		}
		isUndone := func(earlier patchWrite) bool { return earlier.target.overlaps(target) && !old.contains(earlier.old) }
		if i := slices.IndexFunc(t.template.writes, isUndone); i >= 0 {
			return fmt.Errorf("in Lathe it would undo the patch of %s", t.template.writes[i].old)
		}
		if err := t.template.checkNotRemoved(target); err != nil {
			return err
		}
	}
	return nil
}

// checkActions makes sure that a template's actions have a place in the result, and that a loop fills one list of its own.
func checkActions(t patchTrial, targets []pointer, value patchValue) error {
	if value.styles != nil && len(targets) == 0 {
		return errors.New("its value has no place in Lathe's template")
	}
	if value.loopStart == "" {
		return nil
	}
	filled := 0
	for _, target := range targets {
		after := field{node: target.get(t.after.object)}
		if !after.hasValue() {
			continue
		}
		filled++
		if filled > 1 || len(after.items()) == 0 || target.get(t.without.object) != nil {
			return errors.New("its loop does not fill exactly one of Lathe's lists")
		}
	}
	return nil
}

// patchesFor returns the patches that set or remove one target, and prepares the templates for them.
func patchesFor(trials []patchTrial, old, target pointer, value patchValue) []*yaml.Node {
	wanted := target.get(trials[0].after.object)
	alwaysExists := true
	isList := false
	for _, t := range trials {
		before := target.get(t.before.object)
		alwaysExists = alwaysExists && before != nil && !t.template.isWritten(target)
		isList = isList || (before != nil && before.Kind == yaml.SequenceNode)
	}
	if wanted == nil && isList {
		// An empty list means the same as none, and a later patch can append to it.
		wanted = &yaml.Node{Kind: yaml.SequenceNode}
	}
	for _, t := range trials {
		target.makeParent(t.template.output)
		t.template.addWrites(old, target, wanted)
	}
	if wanted != nil {
		return []*yaml.Node{value.newPatch(target.String(), wanted)}
	}
	remove := newOperation("remove", target.String()).node
	if alwaysExists {
		return []*yaml.Node{remove}
	}
	// Removing a field that is not there is an error.
	return []*yaml.Node{value.newPatch(target.String(), text(placeholder)), remove}
}

// appendingPatches returns the patches for one that appends to a list.
func appendingPatches(trials []patchTrial, old pointer, value patchValue) ([]*yaml.Node, error) {
	var list pointer
	var added []*yaml.Node
	for i, t := range trials {
		targets := t.differences(pointer{"spec"}, t.before)
		if len(targets) != 1 || value.loopStart != "" {
			return nil, errors.New("it does not append to exactly one of Lathe's lists")
		}
		var had []*yaml.Node
		if before := targets[0].get(t.before.object); before != nil {
			had = before.Content
		}
		after := targets[0].get(t.after.object)
		isLonger := after != nil && after.Kind == yaml.SequenceNode && len(after.Content) > len(had)
		if !isLonger || !slices.EqualFunc(had, after.Content[:len(had)], sameValue) {
			return nil, errors.New("it does not append to one of Lathe's lists")
		}
		items := after.Content[len(had):]
		if i > 0 && (!slices.Equal(list, targets[0]) || !slices.EqualFunc(added, items, sameValue)) {
			return nil, errDependsOnTemplate
		}
		if err := t.template.checkNotRemoved(targets[0].child(endOfList)); err != nil {
			return nil, err
		}
		list, added = targets[0], items
	}
	for _, t := range trials {
		if list.get(t.template.output) == nil {
			list.set(t.template.output, &yaml.Node{Kind: yaml.SequenceNode})
		}
		t.template.writes = append(t.template.writes, patchWrite{old: old, target: list})
	}
	var patches []*yaml.Node
	for _, item := range added {
		patches = append(patches, value.newPatch(list.child(endOfList).String(), item))
	}
	return patches, nil
}

// patchWrite records that a patch of the old template's field changes target in Lathe's.
type patchWrite struct {
	old, target pointer
	removes     bool
}

// addWrites records that the patch of old puts value at target, or removes target if value is nil. A mapping is recorded
// key by key, so that a later patch can add another key.
func (o *object) addWrites(old, target pointer, value *yaml.Node) {
	entries := field{node: value}.entries()
	if len(entries) == 0 {
		o.writes = append(o.writes, patchWrite{old: old, target: target, removes: value == nil})
	}
	for _, entry := range entries {
		o.addWrites(old, target.child(entry.key.Value), entry.node)
	}
}

// isWritten reports whether a patch that is already rewritten changes p, or something above or below it.
func (o *object) isWritten(p pointer) bool {
	return slices.ContainsFunc(o.writes, func(write patchWrite) bool { return write.target.overlaps(p) })
}

// checkNotRemoved fails if an earlier patch removes one of target's parents.
func (o *object) checkNotRemoved(target pointer) error {
	for _, write := range o.writes {
		if write.removes && write.target.contains(target[:len(target)-1]) {
			return fmt.Errorf("in Lathe the patch of %s removes its parent", write.old)
		}
	}
	return nil
}
