package convert

import "go.yaml.in/yaml/v3"

// newTrial returns a converter whose work leaves no trace on cv, and a copy of a template that may be changed and then
// converted with it.
func (cv *converter) newTrial(template *object) (trial *converter, copied *object) {
	trial = newConverter(cv.Options, cv.index, cv.variables)
	copied = trial.own(template)
	copied.root.node = expand(template.root.node, false)
	return trial, copied
}

// own returns the object on which cv records what it reads and reports. That is the object itself unless cv is a trial,
// which makes a copy the first time. It returns nil for nil.
func (cv *converter) own(o *object) *object {
	if o == nil || o.converter == cv {
		return o
	}
	if cv.copies[o] == nil {
		copied := *o
		copied.converter = cv
		copied.root.object = &copied
		copied.output = nil
		copied.retyped = nil
		copied.read = map[*yaml.Node]bool{}
		copied.reported = map[Message]bool{}
		cv.copies[o] = &copied
	}
	return cv.copies[o]
}

// original returns the input's object for a trial's copy, and any other object as it is. The index knows only originals.
func (x *index) original(o *object) *object { return x.objects[o.position] }
