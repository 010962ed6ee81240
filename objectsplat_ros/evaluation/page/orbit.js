"use strict";

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

function press(buttons, index) {
  buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === index));
}

const FOCAL = 2.4; // half the view's shorter side is 1 / FOCAL of the distance

/** A camera that circles a target, with z up, moved by pointer, wheel and keys. */
class Orbit {
  constructor(canvas, onMove) {
    this.canvas = canvas;
    this.home([0, 0, 0], 1);
    const listen = (type, handle) =>
      canvas.addEventListener(type, (event) => {
        if (handle(event) === false) return;
        event.preventDefault();
        onMove();
      }, { passive: false });
    let last = null;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      last = event;
    });
    canvas.addEventListener("lostpointercapture", () => { last = null; });
    listen("pointermove", (event) => {
      if (last?.pointerId !== event.pointerId) return false;
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      last = event;
      return event.buttons === 1 && !event.shiftKey ? this.turn(dx, dy) : this.pan(dx, dy);
    });
    listen("wheel", (event) => this.zoom(event.deltaY * (event.deltaMode ? 30 : 1)));
    listen("contextmenu", () => true);
    listen("keydown", (event) => {
      const turn = { ArrowLeft: [-15, 0], ArrowRight: [15, 0], ArrowUp: [0, -15], ArrowDown: [0, 15] };
      const zoom = { "+": -100, "=": -100, "-": 100 };
      if (event.ctrlKey || event.metaKey || event.altKey) return false;
      if (event.key in turn) return this.turn(...turn[event.key]);
      return event.key in zoom && this.zoom(zoom[event.key]);
    });
  }

  home(target, radius) {
    Object.assign(this, { target, radius, distance: 2.3 * radius, yaw: -2.1, pitch: 0.85 });
  }

  /** Look at the whole of a packed scene. */
  survey(scene) {
    const centre = scene.centre.map((share, k) => scene.low[k] + share * scene.side_m);
    this.home(centre, scene.radius * scene.side_m);
  }

  turn(dx, dy) {
    this.yaw -= dx / 200;
    this.pitch = Math.max(-1.57, Math.min(1.57, this.pitch + dy / 200));
  }

  pan(dx, dy) {
    const [right, up] = this.axes();
    const pixels = Math.min(this.canvas.clientWidth, this.canvas.clientHeight);
    const scale = (2 * this.distance) / FOCAL / pixels;
    this.target = this.target.map((value, k) => value + scale * (dy * up[k] - dx * right[k]));
  }

  zoom(steps) {
    const distance = this.distance * Math.exp(steps / 700);
    this.distance = Math.max(this.radius / 200, Math.min(this.radius * 50, distance));
  }

  /** The eye, and the direction of the ray through a point of the canvas. */
  ray(x, y) {
    const [right, up, back] = this.axes();
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const [u, v] = [2 * x - width, height - 2 * y].map((n) => n / FOCAL / Math.min(width, height));
    const eye = this.target.map((value, k) => value + this.distance * back[k]);
    return [eye, back.map((value, k) => u * right[k] + v * up[k] - value)];
  }

  /** Where a point shows on the canvas; null behind the eye. */
  project(point) {
    const offset = point.map((value, k) => value - this.target[k]);
    const [u, v, w] = this.axes().map((axis) => axis.reduce((sum, n, k) => sum + n * offset[k], 0));
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const scale = (FOCAL * Math.min(width, height)) / 2 / (this.distance - w);
    return scale > 0 ? [width / 2 + scale * u, height / 2 - scale * v] : null;
  }

  /** Right, up and backward. */
  axes() {
    const [c, s] = [Math.cos(this.yaw), Math.sin(this.yaw)];
    const [flat, rise] = [Math.cos(this.pitch), Math.sin(this.pitch)];
    return [[-s, c, 0], [-rise * c, -rise * s, flat], [flat * c, flat * s, rise]];
  }
}
