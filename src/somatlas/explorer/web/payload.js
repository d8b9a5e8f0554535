// Reads the content that page.py has packed into the page.

const ARRAYS = { u1: Uint8Array, i4: Int32Array, f4: Float32Array, f8: Float64Array };

async function inflate({ packed, bytes }) {
  const binary = atob(bytes);
  const raw = new Uint8Array(binary.length);
  for (let i = 0; i < raw.length; i++) raw[i] = binary.charCodeAt(i);
  const stream = new DecompressionStream("deflate");
  const writer = stream.writable.getWriter();
  writer.write(raw);
  writer.close();
  const buffer = await new Response(stream.readable).arrayBuffer();
  if (packed !== "text") return new ARRAYS[packed](buffer);
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(buffer).split("\0");
}

async function unpack(value) {
  if (value === null || typeof value !== "object") return value;
  if (value.packed) return inflate(value);
  const keys = Object.keys(value);
  const parts = await Promise.all(keys.map((key) => unpack(value[key])));
  keys.forEach((key, i) => (value[key] = parts[i]));
  return value;
}

export const data = await unpack(JSON.parse(document.getElementById("data").textContent));
