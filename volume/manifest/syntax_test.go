package manifest

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBrokenUTF16IsRefusedAndWholeUTF16Loads(t *testing.T) {
	const text = classHead + "parameters: {a: '\ufffd😀'}\n"
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		for _, mark := range []string{"", "\ufeff"} {
			assert.Equal(t, mustParse(t, text), mustParse(t, utf16Text(order, mark+text)))

			start := utf16Text(order, mark+classHead+"# ")
			high := string(order.AppendUint16(nil, 0xd83d))
			low := string(order.AppendUint16(nil, 0xde00))
			for _, end := range []string{"x", high, low, high + utf16Text(order, "x\n"), low + high} {
				_, err := Parse(File{Name: "f", Data: []byte(start + end)})
				assert.ErrorContains(t, err, "f:5: a control character, or a byte that is not UTF-8", "%q", end)
			}
		}
	}
}
