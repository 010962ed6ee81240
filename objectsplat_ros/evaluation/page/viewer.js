const VERTEX_SHADER = `#version 300 es
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 paint;
uniform mat3 axes;
uniform vec3 target;
uniform vec2 focal, shift;
uniform float scale, pointSize;
out vec3 place, tint;
void main() {
  place = (position - target) * scale * axes - vec3(0, 0, 1);
  tint = paint;
  gl_Position = vec4(place.xy * focal - shift * place.z, -place.z - 0.04, -place.z);
  gl_PointSize = pointSize;
}`;

const FRAGMENT_SHADER = `#version 300 es
precision highp float;
in vec3 place, tint;
uniform float shading;
out vec4 color;
void main() {
  float light = 1.0;
  if (shading > 0.0) {
    vec3 normal = normalize(cross(dFdx(place), dFdy(place)));
    light -= shading * (1.0 - abs(dot(normal, normalize(vec3(0.3, 0.5, 0.8)))));
  }
  color = vec4(tint * light, 1);
}`;

const ROUTE_COLOR = [1, 0.82, 0.2];

async function inflateArrays(scene) {
  const arrays = {};
  for (const [name, base64] of Object.entries(scene?.arrays ?? {})) {
    const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    arrays[name] = await new Response(stream).arrayBuffer();
  }
  return arrays;
}

/** Draws one scene. Its positions are the mesh's vertices, the missed points, then the route. */
class Viewer {
  constructor(gl, missedColor) {
    Object.assign(this, { gl, missedColor, scene: null, buffers: {} });
    this.program = gl.createProgram();
    const stages = [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]];
    for (const [kind, source] of stages) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    gl.enableVertexAttribArray(0);
  }

  /** `arrays` holds the scene's arrays, inflated. */
  load(scene, arrays) {
    for (const [name, data] of Object.entries(arrays)) this.store(name, data);
    this.scene = scene;
    this.corners = scene && arrays.triangles.byteLength / 4;
  }

  store(name, data) {
    const gl = this.gl;
    const kind = name === "triangles" ? gl.ELEMENT_ARRAY_BUFFER : gl.ARRAY_BUFFER;
    gl.bindBuffer(kind, (this.buffers[name] ??= gl.createBuffer()));
    gl.bufferData(kind, data, gl.STATIC_DRAW);
  }

  /** Keep points, given in metres, as the corners of a shape that `draw` can add. */
  shape(name, points) {
    const { low, side_m } = this.scene;
    this.store(name, Float32Array.from(points, (value, n) => (value - low[n % 3]) / side_m));
    return { name, count: points.length / 3 };
  }

  /** `sheets` are shapes of see-through triangles, and `wires` of lines. Each has a colour. */
  draw(orbit, { mode, route, cutaway, missed, sheets = [], wires = [] }) {
    const { gl, scene } = this;
    const uniform = (name) => gl.getUniformLocation(this.program, name);
    const width = (gl.canvas.width = Math.round(gl.canvas.clientWidth * devicePixelRatio));
    const height = (gl.canvas.height = Math.round(gl.canvas.clientHeight * devicePixelRatio));
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    if (!scene) return;
    const { counts } = scene;
    const focal = FOCAL * Math.min(width, height);
    gl.uniformMatrix3fv(uniform("axes"), false, orbit.axes().flat());
    gl.uniform3fv(uniform("target"), orbit.target.map((m, k) => (m - scene.low[k]) / scene.side_m));
    gl.uniform1f(uniform("scale"), scene.side_m / orbit.distance);
    gl.uniform2f(uniform("focal"), focal / width, focal / height);
    gl.uniform2f(uniform("shift"), 0, 0);

    const take = (name, type) => {
      gl.bindBuffer(gl.ARRAY_BUFFER, this.buffers[name]);
      gl.vertexAttribPointer(0, 3, type, type !== gl.FLOAT, 0, 0);
    };
    // WebGL's lines are one pixel wide, so a thicker one is several.
    const stroke = (kind, first, count) => {
      for (const [x, y] of [[-1, -1], [-1, 1], [1, -1], [1, 1]]) {
        gl.uniform2f(uniform("shift"), x / width, y / height);
        gl.drawArrays(kind, first, count);
      }
    };

    take("positions", gl.UNSIGNED_SHORT);
    gl.enable(gl.DEPTH_TEST);
    gl[cutaway ? "enable" : "disable"](gl.CULL_FACE);
    gl.bindBuffer(gl.ARRAY_BUFFER, this.buffers[mode]);
    gl.vertexAttribPointer(1, 3, gl.UNSIGNED_BYTE, true, 0, 0);
    gl.enableVertexAttribArray(1);
    gl.uniform1f(uniform("shading"), mode === "color" ? 0.25 : 0.5);
    gl.drawElements(gl.TRIANGLES, this.corners, gl.UNSIGNED_INT, 0);
    gl.disableVertexAttribArray(1);
    gl.uniform1f(uniform("shading"), 0);

    if (missed && mode === "error") {
      gl.vertexAttrib3fv(1, this.missedColor);
      gl.uniform1f(uniform("pointSize"), 1.5 * devicePixelRatio);
      gl.drawArrays(gl.POINTS, counts.vertices, counts.missed);
    }
    gl.enable(gl.BLEND);
    gl.blendColor(0, 0, 0, 0.6);
    gl.blendFuncSeparate(gl.CONSTANT_ALPHA, gl.ONE_MINUS_CONSTANT_ALPHA, gl.CONSTANT_ALPHA, gl.ONE);
    for (const { name, count, color } of sheets) {
      take(name, gl.FLOAT);
      gl.vertexAttrib3fv(1, color);
      gl.drawArrays(gl.TRIANGLES, 0, count);
    }
    gl.disable(gl.BLEND);

    gl.disable(gl.DEPTH_TEST);
    for (const { name, count, color } of wires) {
      take(name, gl.FLOAT);
      gl.vertexAttrib3fv(1, color);
      stroke(gl.LINES, 0, count);
    }
    if (route) {
      const first = counts.vertices + counts.missed;
      take("positions", gl.UNSIGNED_SHORT);
      gl.vertexAttrib3fv(1, ROUTE_COLOR);
      gl.uniform1f(uniform("pointSize"), 9 * devicePixelRatio);
      gl.drawArrays(gl.POINTS, first, 1);
      stroke(gl.LINE_STRIP, first, counts.route);
    }
  }
}
