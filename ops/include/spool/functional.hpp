// Derivatives of functions: Jacobians, Hessians and their products.
#pragma once
